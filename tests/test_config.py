from dataclasses import asdict

import pytest
from helpers import ROOT

from arckit import InputError
from arckit.config import Config, configure
from arckit.run.clock import parse_duration
from arckit.settings import flatten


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


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [key for key in flatten(asdict(Config())) if f"`{key}`" not in page] == []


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
