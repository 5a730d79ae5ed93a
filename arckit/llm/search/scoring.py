"""Scoring in one row: all replies on one prompt, as many at once as the row holds."""

import numpy as np

from arckit.llm.search.fan import Fan
from arckit.llm.search.query import Scoring
from arckit.llm.search.rows import Job, Stem


def score_replies(query: Scoring, stem: Stem) -> Job:
    free, replies = np.arange(stem.length, stem.slots), list(query.replies)
    while replies:
        fan = Fan(stem, (stem.token,), free[:0], (reply[:-1] for reply in replies), free)
        fed = {blade.tokens: blade.log_probs for blade in fan.blades((yield fan.spans))}
        for reply in replies:
            if (log_probs := fed.get(reply[:-1])) is not None:
                query.report(reply, float(log_probs[range(len(reply)), reply].sum(dtype=float)))
        replies = [reply for reply in replies if reply[:-1] not in fed]
