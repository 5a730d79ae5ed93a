"""The two solvers with a network share these devices, checkpoints and this training loop."""
