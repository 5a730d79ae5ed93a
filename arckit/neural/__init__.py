"""What the two solvers with a network share: devices, checkpoints and the training loop."""
