import io
import json
import re
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import serving, small_tasks, write

from arckit import InputError, load_tasks
from arckit.tasks.datasets import DATASETS

TASK = small_tasks(1)[0].to_json()


def upstream(name, missing=0):
    """Build an archive like GitHub's of the repository, which has other JSON too."""
    dataset = DATASETS[name]
    buffer = io.BytesIO()
    parts = ["training/", "evaluation/"] if "agi" in name else [""]
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("top/other/sample.json", json.dumps(TASK))
        for index in range(dataset.tasks - missing):
            path = f"top/{dataset.folder}/{parts[index % len(parts)]}t{index}.json"
            archive.writestr(path, json.dumps(TASK["train"] if name == "re-arc" else TASK))
    return buffer.getvalue()


@pytest.fixture
def github(monkeypatch):
    """Serve the `replies` in order on loopback, and note the paths that were `asked` for."""
    server = SimpleNamespace(asked=[], replies=[])

    def respond(request):
        server.asked.append(request.path)
        return server.replies.pop(0)

    with serving(respond) as url:
        monkeypatch.setenv("ARCKIT_GITHUB", url)
        yield server


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("arc-agi-1:evaluation", 400),
        ("arc-agi-2:training", 560),
        ("1d-arc", 901),
        ("mini-arc", 149),
        ("concept-arc", 160),
        ("re-arc", 400),
    ],
)
def test_a_dataset_is_fetched_once_from_its_commit(name, count, github):
    dataset = DATASETS[name.partition(":")[0]]
    github.replies.append((200, upstream(dataset.name), {}))
    assert len(load_tasks(name)) == len(load_tasks(name)) == count
    [path] = github.asked
    assert re.match(rf"/{dataset.repository}/\w+/[0-9a-f]{{40}}", path)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, b"", {}), "Not Found"),
        ((200, b"<html>", {}), "not a whole zip"),
        ((200, upstream("mini-arc")[:999], {"Content-Length": 9999}), "broke off"),
        ((200, upstream("mini-arc", missing=1), {}), "148 tasks .* has 149"),
    ],
    ids=["missing", "web page", "cut off", "too few tasks"],
)
def test_a_failed_fetch_leaves_nothing_in_the_cache(reply, cause, github):
    github.replies.extend([reply, (200, upstream("mini-arc"), {})])
    with pytest.raises(InputError, match=cause):
        load_tasks("mini-arc")
    assert not list(Path("cache").glob("*.zip*"))
    assert len(load_tasks("mini-arc")) == 149


def test_offline_the_message_says_what_to_save_where():
    with pytest.raises(InputError, match=r"download \S+/archive/\w{40}\.zip and save it") as error:
        load_tasks("arc-agi-1:training")
    _, advised_path = str(error.value).rsplit(" as ", 1)
    Path(advised_path).write_bytes(upstream("arc-agi-1"))
    assert len(load_tasks("arc-agi-1:training")) == 400
    with pytest.raises(InputError, match="name one of arc-agi-1:evaluation, arc-agi-1:training"):
        load_tasks("arc-agi-1")


def test_a_local_path_goes_before_a_name():
    write("mini-arc/a.json", TASK)
    assert load_tasks("mini-arc").ids == ["a"]
    shutil.rmtree("mini-arc")
    with pytest.raises(InputError, match="the nearest is mini-arc"):
        load_tasks("miniarc")
