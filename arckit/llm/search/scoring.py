"""Scoring in one row: all replies on one prompt, and what they share is computed once."""

import numpy as np

from arckit.llm.search.cache import Span
from arckit.llm.search.query import Scoring, Tokens, common_prefix
from arckit.llm.search.rows import Job, Stem


def score_replies(query: Scoring, stem: Stem) -> Job:
    # Sorted, a reply shares most with the one before it.
    replies = sorted(set(query.replies))
    while replies:
        spans, shares = _fitting_spans(query, stem, replies)
        results = yield spans
        log_probs = results[0]
        for reply, shared, new in zip(replies, shares, results, strict=False):
            log_probs = np.concatenate([log_probs[:shared], new])
            query.report(reply, float(log_probs[range(len(reply)), reply].sum(dtype=float)))
        replies = replies[len(spans) :]


def _fitting_spans(
    query: Scoring, stem: Stem, replies: list[Tokens]
) -> tuple[list[Span], list[int]]:
    spans, shares = [], []
    previous: Tokens = ()
    path, used = np.arange(stem.length), stem.length
    for reply in replies:
        tokens = (stem.token, *reply[:-1])
        shared = common_prefix(previous, tokens[:-1])
        new = len(tokens) - shared
        if used + new > stem.slots:
            break
        positions = [stem.position, *query.prompt.positions(tokens[1:], stem.position, stem.token)]
        path = np.concatenate([path[: stem.length + shared], np.arange(used, used + new)])
        spans.append(Span(stem.row, tokens[shared:], positions[shared:], path, new))
        shares.append(shared)
        previous, used = tokens, used + new
    return spans, shares
