"""Which token sequences a search may follow."""

from dataclasses import dataclass, field
from typing import NamedTuple

from arckit.llm.format import Format


class Cursor(NamedTuple):
    rows: int = 0  # that are finished
    column: int = 0
    width: int = 0  # once the first row is finished


@dataclass(frozen=True)
class GridGrammar:
    """Only grids: equal rows, no side above `max_side`, and no more than `max_length` tokens."""

    format: Format
    max_side: int
    max_length: int
    start = Cursor()
    _known: dict[Cursor, dict[int, Cursor | None]] = field(default_factory=dict, compare=False)

    def moves(self, state: Cursor) -> dict[int, Cursor | None]:
        if state not in self._known:
            self._known[state] = self._moves(*state)
        return self._known[state]

    def _moves(self, rows: int, column: int, width: int) -> dict[int, Cursor | None]:
        moves: dict[int, Cursor | None] = {}
        if self._fits(rows + 1, width or column + 1) and column < (width or self.max_side):
            moves |= dict.fromkeys(self.format.digits, Cursor(rows, column + 1, width))
        row_is_full = column > 0 and width in (0, column)
        if row_is_full and (not self.format.chat or self._fits(rows + 2, column)):
            moves[self.format.newline] = Cursor(rows + 1, 0, column)
        if row_is_full if self.format.chat else rows and not column:
            moves[self.format.eos] = None
        return moves

    def _fits(self, rows: int, columns: int) -> bool:
        length = self.format.reply_length((rows, columns))
        return rows <= self.max_side and length <= self.max_length


@dataclass(frozen=True)
class ShapeGrammar:
    """Only grids of one shape. The state is the length."""

    format: Format
    shape: tuple[int, ...]
    start = 0

    @property
    def max_length(self) -> int:
        return self.format.reply_length(self.shape)

    def moves(self, state: int) -> dict[int, int | None]:
        if state + 1 == self.max_length:
            return {self.format.eos: None}
        in_row = (state + 1) % (self.shape[1] + 1)
        return dict.fromkeys(self.format.digits if in_row else [self.format.newline], state + 1)


@dataclass(frozen=True)
class FreeGrammar:
    """Any tokens up to the end token, as the ARChitects search. The state is the length."""

    format: Format
    max_length: int
    start = 0

    def moves(self, state: int) -> dict[int, int | None]:
        following = state + 1 if state + 1 < self.max_length else None
        moves = dict.fromkeys(range(len(self.format.vocabulary)), following)
        return moves | {self.format.eos: None}
