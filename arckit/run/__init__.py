"""Running a solver over a test set. Only the worker processes import torch."""
