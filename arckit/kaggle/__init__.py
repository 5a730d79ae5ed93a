"""Kaggle: building and pushing the kernel here, and running it there."""

from arckit.kaggle.kernel import Kernel
from arckit.kaggle.wheels import build_wheelhouse

__all__ = ["Kernel", "build_wheelhouse"]
