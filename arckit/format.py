"""Formats turn grids into token ids and back. Their grammars say which replies can exist.

ARChitects':  <bos>ABC…xyzI12\\n34\\nO5\\n<eos>I67\\nO   and the reply   8\\n9\\n<eos>
NVARC's chat: <bos>user\\n67<eos><bos>assistant\\n     and the reply   8\\n9<eos>
"""

import math
import string
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveInt

from arckit.search import Tokens
from arckit.support.errors import InputError
from arckit.support.settings import as_whole
from arckit.tasks.task import Grid, GridLike, Pair, as_grid, as_items, excerpt

BOS, EOS, PAD = "<bos>", "<eos>", "<pad>"
LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZabcdefghjklmnpqrstuvwxyz"
VOCABULARY = (*string.digits, "\n", "I", "O", BOS, EOS, PAD, *LETTERS)
_USER = (BOS, "user", "\n")
_ASSISTANT = (EOS, BOS, "assistant", "\n")


class Example(NamedTuple):
    """An example is one training sequence."""

    tokens: Sequence[int]
    positions: Sequence[int]
    learn: Sequence[float]  # the weight of each token in the loss; most are False or True


@dataclass(frozen=True)
class Format:
    """A format turns grids into token ids, positions and loss masks, and back.

    Args:
        pre_prompt: Tokens that open every sequence.
        output_marker: Tokens that come between an input and its output.
        row_stride: Each row starts at a position that is a multiple of this.
        grid_stride: So does each grid, which keeps a cell a fixed distance from its input cell.
        vocabulary: The text of each token id. By default it is the ARChitects' 64 tokens.
        chat: Use NVARC's messages, with no pre-prompt and no newline after the last row.

    Example:
        >>> format = Format(pre_prompt="")
        >>> format.text(format.prompt([], [[1, 2]]) + format.reply([[3]]))
        '<bos>I12\\nO3\\n<eos>'
    """

    pre_prompt: str = LETTERS
    output_marker: str = "O"
    row_stride: PositiveInt = 1
    grid_stride: PositiveInt = 1
    vocabulary: tuple[str, ...] = VOCABULARY
    chat: bool = False

    def __post_init__(self) -> None:
        for name in ("row_stride", "grid_stride"):
            object.__setattr__(self, name, as_whole(name, getattr(self, name)))
        if self.chat and not self.is_sequential:
            raise InputError("the chat format has no strides")
        markers = ["user", "assistant"] if self.chat else ["I", "O", *self.output_marker]
        needed = [*string.digits, "\n", BOS, EOS, *self.pre_prompt, *markers]
        for token in needed:
            if token not in self.vocabulary:
                raise InputError(f"the vocabulary has no token {token!r}")

    @property
    def is_sequential(self) -> bool:
        return self.row_stride == self.grid_stride == 1

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary)}

    @cached_property
    def digits(self) -> Tokens:
        return self._encode(string.digits)

    @cached_property
    def newline(self) -> int:
        return self.ids["\n"]

    @cached_property
    def eos(self) -> int:
        return self.ids[EOS]

    def text(self, tokens: Iterable[int]) -> str:
        """Return the tokens as one would write them."""
        try:
            return "".join(self.vocabulary[token] for token in tokens)
        except (IndexError, TypeError):
            raise InputError(f"tokens: expected this format's ids, got {excerpt(tokens)}") from None

    def reply(self, grid: GridLike) -> Tokens:
        """Return the tokens with which a model would give this grid."""
        return (*self._cells(grid), self.eos)

    def reply_length(self, shape: Sequence[int]) -> int:
        rows, columns = shape
        length = rows * (columns + 1)  # a newline ends each row
        return length if self.chat else length + 1

    def parse(self, reply: Sequence[int]) -> Grid | None:
        """Return the grid that `reply` spells, if it spells one."""
        text = self.text(reply)
        if self.chat:
            text = text.replace(EOS, f"\n{EOS}")
        *rows, end = text.split("\n")
        widths = {len(row) for row in rows}
        if end != EOS or len(widths) != 1 or not "".join(rows).isdigit():
            return None
        return np.array([list(map(int, row)) for row in rows], np.int8)

    def prompt(
        self, train: Sequence[Pair], test_input: GridLike, max_tokens: float = math.inf
    ) -> Tokens | None:
        """Encode the demonstrations that fit and the question, or return None if it cannot fit."""
        if as_grid(test_input).size > max_tokens:  # a huge grid takes long to encode
            return None
        tokens = self._opening()
        test_question = self._question(test_input)
        room = max_tokens - len(tokens) - len(test_question)
        if room < 0:
            return None
        for _, question, reply in self._fitting(as_items(Pair, train, "train"), room):
            tokens += question + reply
        return tokens + test_question

    def example(
        self,
        pairs: Sequence[Pair],
        max_tokens: float = math.inf,
        first_output: bool = True,
        weights: Callable[[Pair], ArrayLike] | None = None,
    ) -> Example:
        """Encode as many pairs as fit, with loss on the outputs, whose cells may have `weights`."""
        tokens = list(self._opening())
        learn: list[float] = [False] * len(tokens)
        encoded = self._fitting(pairs, max_tokens - len(tokens))
        for index, (pair, question, reply) in enumerate(encoded):
            # A lone pair has nothing but its first output to teach.
            has_loss = first_output or index > 0 or len(encoded) == 1
            tokens += question + reply
            learn += [False] * len(question)
            if has_loss and weights:
                learn += self._token_weights(reply, weights(pair))
            else:
                learn += [has_loss] * len(reply)
        # Thousands are held at once, and a list would take an object for each position.
        return Example(tokens, array("i", self.positions(tokens)), learn)

    def positions(self, tokens: Iterable[int], position: int = -1, previous: int = -1) -> list[int]:
        """Return the positions of `tokens`, which follow the token `previous` at `position`."""
        markers = (self.ids.get("I"), self.ids.get("O"))
        newline = self.newline
        positions = []
        for token in tokens:
            position += 1
            if token in markers:  # it goes right before the grid's first cell
                position += -(position + 1) % self.grid_stride
            elif previous == newline:
                position += -position % self.row_stride
            positions.append(position)
            previous = token
        return positions

    def _encode(self, tokens: Iterable[str]) -> Tokens:
        return tuple(self.ids[token] for token in tokens)

    def _opening(self) -> Tokens:
        return () if self.chat else self._encode([BOS, *self.pre_prompt])

    def _cells(self, grid: GridLike) -> list[int]:
        grid = as_grid(grid)
        rows = np.full((grid.shape[0], grid.shape[1] + 1), self.newline)
        rows[:, :-1] = np.take(self.digits, grid)
        tokens: list[int] = rows.ravel().tolist()
        return tokens[:-1] if self.chat else tokens

    def _question(self, grid: GridLike) -> Tokens:
        before = self._encode(_USER if self.chat else "I")
        after = self._encode(_ASSISTANT if self.chat else self.output_marker)
        return (*before, *self._cells(grid), *after)

    def _token_weights(self, reply: Tokens, cell_weights: ArrayLike) -> list[float]:
        """Line ends and the end token weigh 1."""
        weights = np.ones(len(reply))
        weights[np.isin(reply, self.digits)] = np.ravel(cell_weights)
        return list(weights.tolist())

    def _fitting(self, pairs: Sequence[Pair], room: float) -> list[tuple[Pair, Tokens, Tokens]]:
        encoded = []
        for pair in pairs:
            if pair.output is None or pair.input.size + pair.output.size > room:
                continue
            question = self._question(pair.input)
            reply = self.reply(pair.output)
            if len(question) + len(reply) <= room:
                encoded.append((pair, question, reply))
                room -= len(question) + len(reply)
        return encoded


class Cursor(NamedTuple):
    rows: int = 0  # that are finished
    column: int = 0
    width: int = 0  # once the first row is finished


@dataclass(frozen=True)
class GridGrammar:
    """Allow only grids with no side above `max_side`, in at most `max_length` tokens.

    `shapes` and `colors` narrow that down. Every move leads on to some whole grid.
    """

    format: Format
    max_side: int
    max_length: int
    shapes: Collection[tuple[int, ...]] | None = None
    colors: Collection[int] | None = None
    start = Cursor()
    _known: dict[Cursor, dict[int, Cursor | None]] = field(default_factory=dict, compare=False)

    def moves(self, state: Cursor) -> dict[int, Cursor | None]:
        if state not in self._known:
            self._known[state] = self._moves(*state)
        return self._known[state]

    def _moves(self, rows: int, column: int, width: int) -> dict[int, Cursor | None]:
        moves: dict[int, Cursor | None] = {}
        heights = self._heights.get(width or column, [0])
        widest = width or max(self._heights, default=0)
        if column < widest and (not width or rows < heights[-1]):
            moves |= dict.fromkeys(self._digits, Cursor(rows, column + 1, width))

        row_is_full = column > 0 and width in (0, column)
        # In the chat format another row must follow a newline, and the end follows a cell.
        least_height = rows + 2 if self.format.chat else rows + 1
        if row_is_full and least_height <= heights[-1]:
            moves[self.format.newline] = Cursor(rows + 1, 0, column)
        if self.format.chat:
            may_end = row_is_full and rows + 1 in heights
        else:
            may_end = column == 0 and rows > 0 and rows in heights
        if may_end:
            moves[self.format.eos] = None
        return moves

    @cached_property
    def _heights(self) -> dict[int, list[int]]:
        """These are the allowed heights in rising order, by width."""
        sides = range(1, self.max_side + 1)
        heights: dict[int, list[int]] = {}
        for shape in product(sides, sides) if self.shapes is None else sorted(self.shapes):
            if max(shape) <= self.max_side and self.format.reply_length(shape) <= self.max_length:
                heights.setdefault(shape[1], []).append(shape[0])
        return heights

    @cached_property
    def _digits(self) -> list[int]:
        digits = enumerate(self.format.digits)
        return [token for color, token in digits if self.colors is None or color in self.colors]


@dataclass(frozen=True)
class FreeGrammar:
    """Allow any tokens up to the end token, as the ARChitects search. The state is the length."""

    format: Format
    max_length: int
    start = 0

    def moves(self, state: int) -> dict[int, int | None]:
        following = state + 1 if state + 1 < self.max_length else None
        moves = dict.fromkeys(range(len(self.format.vocabulary)), following)
        return moves | {self.format.eos: None}
