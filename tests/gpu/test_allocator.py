import os
import platform
import runpy

import pytest

from arckit.neural import devices

SETTING = "PYTORCH_CUDA_ALLOC_CONF"


@pytest.mark.parametrize(
    ("system", "release", "own", "expected"),
    [
        ("Linux", "6.6.56+", None, "expandable_segments:True"),
        ("Linux", "6.6.56+", "max_split_size_mb:64", "max_split_size_mb:64"),
        ("Linux", "5.15.167.4-microsoft-standard-WSL2", None, None),
        ("Linux", "4.4.0-19041-Microsoft", None, None),
        ("Windows", "11", None, None),
    ],
)
def test_segments_expand_only_where_the_driver_can(system, release, own, expected, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "release", lambda: release)
    monkeypatch.setattr(os, "environ", {SETTING: own} if own else {})
    runpy.run_path(devices.__file__)
    assert os.environ.get(SETTING) == expected
