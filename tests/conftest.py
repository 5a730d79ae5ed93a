import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and torch's threads would fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
# Collecting garbage among the objects of torch and transformers is slow.
gc.set_threshold(100_000)
# A shell's background job ignores Ctrl-C, and so would the commands that our tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True)
settings.load_profile("quick")


def pytest_configure(config):
    """The other tests expect a CPU's float32, so only `make test-gpu` sees a GPU."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    path = Path(os.environ.get("ARCKIT_SHARED", "unset"))
    if not path.is_dir():
        pytest.skip("set ARCKIT_SHARED to the folder with the public data sets")
    return path


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ARCKIT_GITHUB", (tmp_path / "offline").as_uri())
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
    monkeypatch.chdir(tmp_path)
