import re
from dataclasses import asdict
from operator import attrgetter

import pytest
from helpers import ROOT

from arckit import InputError
from arckit.config import Config, FormatConfig
from arckit.presets import configure
from arckit.run.clock import parse_duration
from arckit.support.settings import flatten


def test_values_may_be_text_and_keys_nested():
    settings = {"train": {"enabled": "false"}, "train.learning_rate": "3e-5", "search.views": "4"}
    config = configure(settings={**settings, "views.symmetries": "[identity, transpose]"})
    assert (config.train.enabled, config.train.learning_rate, config.search.views) == (
        False,
        3e-5,
        4,
    )
    assert config.views.symmetries == ("identity", "transpose")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"serach.views": 1}, "unknown setting serach.views; the nearest is search.views"),
        ({"search.views": 0}, "setting search.views: input should be greater than 0, got 0"),
        ({"search.engine": "fast"}, "'batched' or 'reference', got 'fast'"),
        ({"train.learning_rate": "nan"}, "finite"),
        ("train.enabled=false", "expected a dictionary"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        configure(settings=settings)


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ("train.mode", ["joint", "joint", "per_task", "per_task"]),
        ("train.sequences", [32, 48, 64, 128]),
        ("train.lora_rank train.lora_alpha", [(64, 16), (64, 16), (32, 16), (256, 32)]),
        ("train.batch_size train.accumulation", [(2, 2), (2, 2), (1, 1), (1, 1)]),
        ("train.learning_rate", [1e-4, 1e-4, 1e-4, 5e-5]),
        ("train.embedding_learning_rate", [1e-5, 1e-5, 1e-5, 5e-5]),
        ("train.warmup train.weight_decay", [(100, 0.01), (0.25, 0), (32, 0), (0.1, 0)]),
        ("train.first_output", [True, True, False, True]),
        ("model.nf4 train.optimizer", [*3 * [(True, "adamw8bit")], (False, "adamw")]),
        ("train.max_tokens search.max_tokens", [(4224, 8192), *3 * [(8192, 8192)]]),
        ("search.views search.min_probability", [(16, 0.17), (16, 0.1), (16, 0.09), (16, 0.2)]),
        ("score.views", [8, 8, 16, 8]),
        ("score.rule", ["architects", "architects", "sum_log_prob", "nvarc"]),
        ("train.schedule views.colors", 4 * [("cosine", "all")]),
    ],
)
def test_the_published_presets(keys, values):
    presets = ["architects-2024", "architects-2024-local", "poe-2025", "nvarc-2025"]
    assert [attrgetter(*keys.split())(configure(preset)) for preset in presets] == values


def test_every_setting_is_documented():
    names = "settings", "prompting", "hrm"
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in names)
    stage = re.compile(r"hrm\.(pretrain|finetune|overfit)")
    keys = [
        stage.sub("hrm.STAGE", key) if key.count(".") == 2 else key
        for key in flatten(asdict(Config()))
    ]
    assert [key for key in keys if f"`{key}`" not in pages] == []


def test_durations():
    assert [parse_duration(d) for d in ("11h30m", "90s", "1.5m", 20, "20")] == [
        41400,
        90,
        90,
        20,
        20,
    ]
    for bad in ("", "soon", "0s", "-5", "30m1h", True):
        with pytest.raises(InputError, match="such as 11h30m"):
            parse_duration(bad)


@pytest.mark.parametrize("none", ["None", "null", "none", None])
def test_a_setting_goes_back_to_none(none):
    keys = ["train.refine", "train.muon_rounds", "format", "format.pre_prompt", "views.extra"]
    config = configure("architects-plus", dict.fromkeys(keys, none) | {"views.colors": "none"})
    assert (config.train.refine, config.format, config.views.extra) == (None, FormatConfig(), ())
    assert config.views.colors == "none"
    with pytest.raises(InputError, match=r"search\.views"):
        configure(settings={"search.views": none})
