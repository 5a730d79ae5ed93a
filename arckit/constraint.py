"""A constraint says which shapes and colors an answer may have, so that the search can prune."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from arckit.augmentations import View
from arckit.support.errors import InputError
from arckit.tasks.task import COLORS, GridLike, as_grid, as_lists, excerpt


@dataclass(frozen=True)
class Constraint:
    """A constraint speaks of the task as given, and the search carries it over to each view.

    Args:
        shapes: The allowed (rows, columns). None allows any shape.
        colors: The allowed colors. None allows all.

    Example:
        >>> Constraint(shapes=[(1, 2)], colors=[0, 2]).allows([[2, 2]])
        True
    """

    shapes: frozenset[tuple[int, ...]] | None
    colors: frozenset[int] | None

    def __init__(
        self, shapes: Iterable[Iterable[int]] | None = None, colors: Iterable[int] | None = None
    ) -> None:
        object.__setattr__(self, "shapes", None if shapes is None else _as_shapes(shapes))
        object.__setattr__(self, "colors", None if colors is None else _as_colors(colors))

    def allows(self, grid: GridLike) -> bool:
        """Tell whether this answer obeys the constraint."""
        grid = as_grid(grid)
        has_shape = self.shapes is None or grid.shape in self.shapes
        has_colors = self.colors is None or self.colors.issuperset(grid.flat)
        return has_shape and has_colors

    def under(self, view: View) -> "Constraint":
        """Return what follows for a reply under this view."""
        if view.extra:  # nothing is known of what the user's augmentation does to a grid
            return Constraint()
        order = -1 if view.symmetry.transposes else 1
        shapes = self.shapes and [shape[::order] for shape in self.shapes]
        colors = self.colors and [view.colors[color] for color in self.colors]
        return Constraint(shapes, colors)


def _as_shapes(given: Any) -> frozenset[tuple[int, ...]]:
    shapes = _as_list(given)
    if shapes and _are_whole(shapes):
        shapes = [shapes]
    for shape in shapes:
        if not (_are_whole(shape) and len(shape) == 2 and min(shape) > 0):
            raise InputError(f"shapes: expected a list of (rows, columns), got {excerpt(shape)}")
    return frozenset(map(tuple, shapes))


def _as_colors(given: Any) -> frozenset[int]:
    colors = _as_list(given)
    if not (_are_whole(colors) and set(colors) <= set(range(COLORS))):
        raise InputError(f"colors: expected a list of colors from 0 to 9, got {excerpt(colors)}")
    return frozenset(colors)


def _as_list(given: Any) -> Any:
    return as_lists(list(given) if np.iterable(given) else [given])


def _are_whole(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)
