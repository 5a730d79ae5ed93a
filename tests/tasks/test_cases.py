"""These are task files as people really keep them."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pytest
from helpers import CASES, small_tasks, write

from arckit import InputError, load_tasks
from arckit.tasks.archives import on_disk
from arckit.tasks.task import distinct

TASKS = small_tasks(3, tests=2)
FILES = CASES / "tasks"


def test_rows_for_single_test_inputs_become_one_task():
    tasks = load_tasks(FILES / "row_per_test.jsonl")
    assert {task.id: len(task.test) for task in tasks} == {"aa01": 2, "aa02": 1}
    rows = [
        {"task_id": task.id, **task.to_json(), "test": [pair.to_json()]}
        for task in TASKS
        for pair in task.test
    ]
    assert list(load_tasks(write("rows.json", rows))) == list(TASKS)


def test_a_repeated_task_counts_once_and_merged_sets_are_named(caplog):
    assert load_tasks(f"{FILES}/merged_split:training").ids == ["k1", "k2"]
    assert "tiny_set_training_challenges.json are taken together" in caplog.text


def test_a_sample_beside_the_whole_split_counts_once(caplog):
    for folder, tasks in (("data", TASKS), ("sample", TASKS[:1])):
        for task in tasks:
            write(f"set/{folder}/training/{task.id}.json", task.to_json())
    assert sorted(load_tasks("set:training").ids) == sorted(TASKS.ids)
    assert "1 repeated tasks count once" in caplog.text
    write(f"set/hard/{TASKS[0].id}.json", TASKS[0].to_json())
    tasks = load_tasks("set:all")
    assert (len(tasks), len(distinct(tasks))) == (4, 3)
    assert "counts twice, but once in score_unseen" in caplog.text


def test_a_bundle_of_splits_loads_with_a_warning(caplog):
    assert load_tasks(f"{FILES}/bundle_splits.json:all").ids == ["k1", "k2"]
    assert not caplog.text
    assert len(load_tasks(FILES / "bundle_splits.json")) == 2
    assert "train, eval" in caplog.text
    assert "bundle_splits.json:train" in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("parquet_folder", "Parquet file is incomplete"), ("csv.csv", "is CSV; export it as JSON")],
)
def test_a_table_is_named_for_what_it_is(name, cause):
    with pytest.raises(InputError, match=cause):
        load_tasks(FILES / name)


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_json_loads(suffix, packer):
    lines = "\n".join(json.dumps({"id": task.id, **task.to_json()}) for task in TASKS)
    for kind, text in (("json", json.dumps(TASKS.to_json())), ("jsonl", lines)):
        path = Path(kind, f"tasks.{kind}.{suffix}")
        path.parent.mkdir()
        path.write_bytes(packer.compress(text.encode()))
        assert list(load_tasks(path)) == list(load_tasks(kind)) == list(TASKS)
        path.write_bytes(path.read_bytes()[:-20])
        with pytest.raises(InputError, match="cannot be read"):
            load_tasks(path)


def test_a_file_that_is_replaced_after_it_was_listed_is_read_whole():
    path = Path(write("growing.json", []))
    file = on_disk(path)
    write(path, list(range(99)))
    assert file.read() == list(range(99))
