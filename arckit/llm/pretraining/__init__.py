"""Pre-training: from random weights or a pretrained base to a model folder."""

from arckit.llm.pretraining.job import History, pretrain

__all__ = ["History", "pretrain"]
