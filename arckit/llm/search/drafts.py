"""Guessing how a branch goes on. A wrong draft costs time and changes nothing else."""

from dataclasses import dataclass
from operator import eq
from typing import Any

from arckit.llm.search.cache import Slots
from arckit.llm.search.query import Grammar, Search, Tokens

_TRUSTED = 128  # tokens of a reply that another view has found
_SHORTEST = 4


@dataclass(frozen=True)
class Branch:
    """An unfinished reply. At least its last token has yet to go through the model."""

    tokens: Tokens  # the prompt's last token, then the reply
    state: Any  # of the grammar
    log_prob: float
    cached: Slots  # of as many of `tokens` as are in the cache
    hunch: Tokens = ()  # what the model expected further on, in the pass that made this branch
    streak: int = 0  # drafted tokens in a row that have held


@dataclass
class Drafter:
    spare: int  # tokens that cost about as much as one more pass would
    rows: int = 1  # that share the pass, and so the spare tokens

    def drafts(self, query: Search, branch: Branch, siblings: int) -> list[Tokens]:
        """They grow while they hold. The empty one lets a branch move in a row that is full."""
        reply, known = branch.tokens[1:], query.known()
        done, growth = len(reply), 2 * branch.streak
        if on_track := [guess[done:] for guess in known if guess[:done] == reply]:
            guesses, length = on_track[:2], _TRUSTED + growth
        else:
            # Off the track: pick up the nearest reply again at the same cell, trust the model's
            # hunch, or go on with the token that made us leave.
            nearest = max([*known, query.template], key=lambda guess: sum(map(eq, guess, reply)))
            spare = self.spare // (self.rows * siblings)
            guesses = [nearest[done:], branch.hunch + nearest[done + len(branch.hunch) :]]
            if reply and not branch.streak:
                guesses.append(reply[-1:] * (len(nearest) - done))
            length = max(spare // 2, _SHORTEST) + growth
        return [(), *(_legal(query.grammar, branch.state, guess[:length]) for guess in guesses)]


def _legal(grammar: Grammar, state: Any, tokens: Tokens) -> Tokens:
    for count, token in enumerate(tokens):
        if (state := grammar.moves(state).get(token)) is None:
            return tokens[:count]
    return tokens
