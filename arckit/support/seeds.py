"""Hashes and random generators that are the same in every process and on every machine."""

import hashlib
import json

import numpy as np


def stable_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def seeded(*parts: str | int) -> np.random.Generator:
    """A generator of its own for each combination of run seed, task id and purpose."""
    plain = (int(part) if isinstance(part, np.integer) else part for part in parts)
    return np.random.default_rng(int(stable_hash(*plain), 16))
