"""Solve tasks by prompting a chat model with grids or their objects (Xu et al., 2023)."""

from arckit.prompting.objects import (
    ABSTRACTIONS,
    Graph,
    Object,
    choose_abstraction,
    find_objects,
    paint,
)

__all__ = ["ABSTRACTIONS", "Graph", "Object", "choose_abstraction", "find_objects", "paint"]
