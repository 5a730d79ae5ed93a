"""The searches that `search.baselines` adds to a run, as changes to its settings."""

from arckit.settings import Settings

_PLAIN = {"search.greedy_fallback": False, "search.agreement": 0, "score.drop_hopeless": False}
_UNSCORED = {**_PLAIN, "score.views": 0}

TRAINED: dict[str, Settings] = {
    "greedy": {**_PLAIN, "search.method": "greedy"},
    "sample": {**_UNSCORED, "search.method": "sample"},
    "dfs_17": {**_UNSCORED, "search.method": "dfs", "search.min_probability": 0.17},
}
UNTRAINED: dict[str, Settings] = {
    "untrained": {},
    "untrained_sample": {**_UNSCORED, "search.method": "sample", "search.views": 2},
}
