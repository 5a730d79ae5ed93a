"""Each named preset is a few settings on top of the defaults in `config`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arckit.config import Config
from arckit.support.errors import InputError
from arckit.support.settings import Settings, flatten, preset_of

_ARCHITECTS = {
    "model.nf4": True,
    "train.optimizer": "adamw8bit",
    "train.gradient_checkpointing": True,
    "score.rule": "architects",
}
_ON_KAGGLE = {
    **_ARCHITECTS,
    "train.sequences": 32,
    "train.warmup": 100,
    "train.weight_decay": 0.01,
    "train.max_tokens": 4224,
    "search.min_probability": 0.17,
}
_HRM = {
    "solver": "hrm",
    "views.colors": "keep_black",
    "score.rule": "votes",
    "run.max_effort": 1,
}
_SMALL_STAGE = {
    "batch_size": 32,
    "learning_rate": 0.01,
    "embedding_learning_rate": 0.03,
    "weight_decay": 0.5,
    "schedule": "linear",
    "warmup": 0.02,
}
_SMALL_OVERFIT = {"steps": 200, "batch_size": 16, "learning_rate": 5e-4, "weight_decay": 1}
_PER_TASK = {
    "train.mode": "per_task",
    "train.batch_size": 1,
    "train.accumulation": 1,
    "run.train_share": 0.95,
}

PRESETS: dict[str, Settings] = {
    "starter": {
        "views.keep_rows": True,
        "views.colors": "keep_black",
        "views.recolor": 0.5,
        "train.mode": "per_task",
        "train.sequences": 320,
        "train.lora_rank": 0,
        "train.optimizer": "muon",
        "train.muon_rounds": 3,
        "train.muon_momentum": 0.8,
        "train.learning_rate": 2e-3,
        "train.embedding_learning_rate": 1e-3,
        "train.schedule": "linear",
        "train.warmup": 0.1,
        "train.batch_size": 4,
        "train.accumulation": 1,
        "train.first_output": False,
        "train.max_tokens": 2048,  # a pair of the largest grids fits
        "train.context": 512,
        "train.known_loss": 0.02,
        "train.good_loss": 0.002,
        "search.context": 512,
        "search.min_probability": 0.05,
        "search.greedy_fallback": True,
        "score.views": 16,
        "score.rule": "consistent",
        "score.on_search_views": True,
        "run.train_share": 0.85,
        "run.threads": 1,
    },
    "architects-2024": _ON_KAGGLE,
    "architects-plus": {**_ON_KAGGLE, "train.refine": 64, "run.max_effort": 64},
    "architects-2024-local": _ARCHITECTS,
    "poe-2025": {
        **_ARCHITECTS,
        **_PER_TASK,
        "train.sequences": 64,
        "train.lora_rank": 32,
        "train.warmup": 32,
        "train.first_output": False,
        "search.min_probability": 0.09,
        "score.views": 16,
        "score.rule": "sum_log_prob",
    },
    "nvarc-2025": {
        **_PER_TASK,
        "train.sequences": 128,
        "train.lora_rank": 256,
        "train.lora_alpha": 32,
        "train.learning_rate": 5e-5,
        "train.embedding_learning_rate": 5e-5,
        "train.warmup": 0.1,
        "train.gradient_checkpointing": True,
        "train.master_weights": False,
        "search.min_probability": 0.2,
        "score.rule": "nvarc",
    },
    "hrm": {**_HRM, "train.at_once": 16, "train.checkpoint_seconds": 900, "run.train_share": 0.8},
    "hrm-small": {
        **_HRM,
        "views.keep_rows": True,
        "hrm.shape": {"width": 64, "heads": 4, "blocks": 1, "mlp_width": 128},
        "hrm.high_cycles": 1,
        "hrm.recursions": 4,
        "hrm.optimizer": "muon",
        "hrm.look_ahead": False,
        "hrm.rows": 0,
        "hrm.columns": 0,
        "hrm.variants": 32,
        "hrm.pretrain": {**_SMALL_STAGE, "steps": 16_000},
        "hrm.finetune": {**_SMALL_STAGE, "steps": 8000},
        "hrm.overfit": _SMALL_STAGE | _SMALL_OVERFIT,
        "run.train_share": 0.98,
        "run.threads": 1,
    },
    "prompting": {
        "solver": "prompting",
        "views.keep_rows": True,
        "views.colors": "keep_black",
        "train.enabled": False,
        "run.max_effort": 1,
    },
    "programs": {
        "solver": "programs",
        "prompting.temperature": 0.8,
        "prompting.max_reply_tokens": 12_288,
        "prompting.timeout_seconds": 1800,
        "train.enabled": False,
        "run.max_effort": 1,
    },
}


def configure(preset: str | None = None, settings: Settings | None = None) -> Config:
    """Apply the settings to a preset, which is `starter` if none is named."""
    name = "starter" if preset is None else preset
    given = dotted(settings)
    config = preset_of(Config(), "preset", PRESETS, name, given)
    # The starter's rule was tuned for that model. Any other solver's order stands unless one asks.
    if name == "starter" and not config.has_language_model_solver and "score.rule" not in given:
        return replace(config, score=replace(config.score, rule="architects"))
    return config


def dotted(settings: Settings | None) -> dict[str, Any]:
    """Return a user's settings by their full dotted keys."""
    if not isinstance(settings or {}, Mapping):
        raise InputError(f"settings: expected a dictionary of dotted keys, got {settings!r}")
    flat = flatten(settings or {})
    return {"format.own" if key == "format" else key: value for key, value in flat.items()}
