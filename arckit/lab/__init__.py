"""The lab analyses, compares, merges and reranks saved runs, without loading a model."""

from arckit.lab.closeups import objects, search_tree, surprise
from arckit.lab.comparing import compare, score_against_time, sweep
from arckit.lab.curricula import finetuning_curves, overfitting_branches, pareto_front
from arckit.lab.merging import merge
from arckit.lab.misses import gallery, misses, programs
from arckit.lab.opening import open_run
from arckit.lab.page import write_page
from arckit.lab.reranking import rerank
from arckit.lab.solvability import solvability
from arckit.lab.tables import candidate_counts, ladder, ranking_rules, strategies

__all__ = [
    "candidate_counts",
    "compare",
    "finetuning_curves",
    "gallery",
    "ladder",
    "merge",
    "misses",
    "objects",
    "open_run",
    "overfitting_branches",
    "pareto_front",
    "programs",
    "ranking_rules",
    "rerank",
    "score_against_time",
    "search_tree",
    "solvability",
    "strategies",
    "surprise",
    "sweep",
    "write_page",
]
