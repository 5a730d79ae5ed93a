"""These hashes and random generators are the same in every process and on every machine."""

import hashlib
import json
import operator

import numpy as np


def stable_hash(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=operator.index)  # for NumPy's integers
    return hashlib.sha256(text.encode()).hexdigest()


def seeded(*parts: str | int) -> np.random.Generator:
    """Return a generator of its own for each combination of run seed, task id and purpose."""
    return np.random.default_rng(int(stable_hash(*parts), 16))
