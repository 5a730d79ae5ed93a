"""Guessing how a branch goes on. A wrong draft costs time and changes nothing else."""

from dataclasses import dataclass
from operator import eq
from typing import TYPE_CHECKING

from arckit.llm.search.query import Search, Tokens

if TYPE_CHECKING:
    from arckit.llm.search.branches import Branch


@dataclass
class Drafter:
    length: int = 32

    def draft(self, query: Search, branch: "Branch") -> Tokens:
        reply = branch.tokens[1:]
        guess = max(query.guesses(), key=lambda guess: sum(map(eq, guess, reply)), default=())
        tokens = guess[len(reply) :]
        if branch.hunch and guess[: len(reply)] != reply:
            tokens = branch.hunch + tokens[len(branch.hunch) :]
        state = branch.state
        for count, token in enumerate(tokens := tokens[: self.length + 2 * branch.streak]):
            if (state := query.grammar.moves(state).get(token)) is None:
                return tokens[:count]
        return tokens
