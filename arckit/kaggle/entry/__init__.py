"""An entry on the user's machine: its notebooks, and building, checking and pushing its kernels."""
