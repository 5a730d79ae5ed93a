"""What the two solvers with a network share: devices, schedules, checkpoints, teams."""
