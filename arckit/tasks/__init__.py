"""`task` defines grids and tasks, and `load` reads them from files."""
