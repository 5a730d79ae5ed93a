"""Tasks in rows load alike from Parquet, JSON Lines and JSON, whatever their columns are."""

import io
import json
import shutil
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write
from mirrors import mirror_tasks

from arckit import InputError, load_tasks
from arckit.kaggle.entry.library import library_files
from arckit.llm.pretraining.data import read_all
from arckit.llm.pretraining.recipes import Recipe
from arckit.tasks import parquet
from arckit.tasks.reader import Reader

TASKS = mirror_tasks(4)
ROWS = [{"id": task.id, **task.to_json()} for task in TASKS]
SIDES = ("input", "output")


def columns(pairs):
    return {side: [pair[side] for pair in pairs] for side in SIDES}


def each_part(change):
    return lambda task: {part: change(pairs) for part, pairs in task.items()}


def flat(task):
    return {f"{part}_{x}s": grids for part in task for x, grids in columns(task[part]).items()}


def chat(task, as_text, keys=("role", "content"), roles=("user", "assistant")):
    turns = [("system", "Find the rule.")]
    for pair in task["train"] + task["test"]:
        turns += zip(roles, (as_text(pair[side]) for side in SIDES), strict=True)
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


def digits(separator):
    return lambda grid: "\r\n".join(separator.join(map(str, row)) for row in grid)


LAYOUTS = {
    "lists of structs": lambda task: task,
    "structs of lists": each_part(columns),
    "lists of lists": each_part(lambda pairs: [list(pair.values()) for pair in pairs]),
    "parts as text": each_part(json.dumps),
    "structs of lists as text": each_part(lambda pairs: json.dumps(columns(pairs))),
    "pairs as text": each_part(lambda pairs: list(map(json.dumps, pairs))),
    "grids as text": each_part(lambda pairs: [{x: str(p[x]) for x in SIDES} for p in pairs]),
    "one test pair": lambda task: task | {"test": task["test"][0]},
    "fewshots": lambda task: {"fewshots": columns(task["train"]), "question": task["test"]},
    "flat columns": flat,
    "flat columns as text": lambda task: {key: json.dumps(x) for key, x in flat(task).items()},
    "task as a struct": lambda task: {"task": task, "source": "[made up]"},
    "task as text": lambda task: {"task": json.dumps(task, indent=1)},
    "text in any column": lambda task: {"riddle": json.dumps(task), "level": 3},
    "chat": lambda task: {"messages": chat(task, digits(""))},
    "chat as text": lambda task: {"messages": json.dumps(chat(task, digits(" ")))},
    "chat in parts": lambda task: {"messages": chat(task, lambda grid: [{"text": str(grid)}])[1:]},
    "ShareGPT": lambda task: {
        "conversations": chat(task, str, ("from", "value"), ("Human", "GPT"))
    },
}


def save(name, rows, **options):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, **options)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        write(path, rows)
    return str(path)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "json"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_tasks(layout, suffix):
    path = save(f"set/a.{suffix}", [{"id": task.id, **layout(task.to_json())} for task in TASKS])
    assert list(load_tasks(path)) == list(load_tasks("set")) == list(TASKS)
    unnamed = load_tasks(save(f"b.{suffix}", [layout(task.to_json()) for task in TASKS]))
    assert unnamed.ids == ["b_0", "b_1", "b_2", "b_3"]
    assert [task.to_json() for task in unnamed] == [task.to_json() for task in TASKS]


@pytest.mark.parametrize("key", ["task_id", "puzzle_name", "filename", "__index_level_0__"])
def test_an_id_has_its_usual_names(key):
    assert load_tasks(save("a.parquet", [{key: "007", **TASKS[0].to_json()}])).ids == ["007"]


def test_variants_of_one_puzzle_may_share_its_name():
    rows = [{"puzzle_name": "p", **task.to_json()} for task in TASKS[:2]]
    assert load_tasks(save("a.parquet", rows)).ids == ["a/a_0/p", "a/a_1/p"]


def test_bytes_dates_and_missing_outputs_load():
    task = TASKS[0].without_answers()
    row = {"id": b"t0", "task": json.dumps(task.to_json()).encode(), "made": datetime(2024, 1, 1)}
    assert list(load_tasks(save("a.parquet", [row]))) == [task]
    for outputs in (None, [], [None]):
        row = ROWS[0] | {"test": columns(ROWS[0]["test"]) | {"output": outputs}}
        assert list(load_tasks(save("a.parquet", [row]))) == [task]


@pytest.mark.parametrize("name", ["data/{}-0000{}-of-00002", "{}-0000{}-of-00002-9f86d081"])
def test_the_hubs_shards_are_chosen_by_split(name, caplog):
    for row, shard in zip(ROWS, [("train", 0), ("train", 1), ("trial", 0)], strict=False):
        save(f"set/{name.format(*shard)}.parquet", [row])
    for number in range(4):
        write(f"set/notes{number}.json", {"license": "MIT"})
    for source in ("set", shutil.make_archive("set", "zip", "set")):
        with pytest.raises(InputError, match=r"name one of \S+:train, \S+:trial"):
            load_tasks(source)
        assert list(load_tasks(f"{source}:train")) == list(TASKS[:2])
    assert not caplog.text
    assert list(load_tasks("set:all")) == list(TASKS[:3])
    assert "only 1 of the 2 shards" in caplog.text


def test_splits_that_end_alike_stay_apart_and_mixed_folders_are_named(caplog):
    for row, name in zip(ROWS, ["a/public_eval", "a/private_eval", "a/x", "b/x"], strict=True):
        save(f"set/{name}-00000-of-00001.parquet", [row])
    assert load_tasks("set:public_eval").ids == ["t0"]
    with pytest.raises(InputError, match="no split eval; it has private_eval, public_eval, x"):
        load_tasks("set:eval")
    assert load_tasks("set:x").ids == ["t2", "t3"]
    assert "a/x and b/x are taken together" in caplog.text


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_column_may_name_the_split(name, caplog):
    save(name, [ROWS[0] | {"split": "training"}, ROWS[1] | {"split": "evaluation"}])
    assert load_tasks(f"{name}:evaluation").ids == ["t1"]
    assert load_tasks(f"{name}:all").ids == ["t0", "t1"]
    assert not caplog.text
    load_tasks(name)
    assert "evaluation, training are taken together" in caplog.text
    with pytest.raises(InputError, match="no split test; it has evaluation, training"):
        load_tasks(f"{name}:test")


def test_the_first_task_comes_before_the_file_is_read():
    save("a.parquet", [task.to_json() for task in mirror_tasks(400, 9)], row_group_size=40)
    data = Path("a.parquet").read_bytes()
    stream = io.BytesIO(data)
    next(parquet.read_rows(stream, ""))
    assert stream.tell() < len(data) / 4
    assert sum(1 for _ in Reader().stream("a.parquet")) == 400


def test_pre_training_reads_shards_in_an_archive():
    save("set/data/train-00000-of-00001.parquet", ROWS)
    archive = shutil.make_archive("set", "zip", "set")
    assert list(read_all(f"{archive}:train", None, Recipe())) == list(TASKS)


PROSE = {"messages": chat(TASKS[0].to_json(), "Here it is: {}".format)}


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "json"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (PROSE, "chat messages that are not bare grids in turn; export"),
        ({"messages": json.dumps(PROSE["messages"])}, "chat messages"),
        ({"messages": chat(TASKS[0].to_json(), str, roles=("user", "user"))}, "chat messages"),
        ({"task": json.dumps(ROWS[0])[:-9]}, "JSON text: .* cut off"),
        (ROWS[0] | {"test": "[{"}, "test, JSON text: .* cut off"),
        (ROWS[0] | {"train": {"input": [[[1]], [[2]]], "output": [[[1]]]}}, "output is missing"),
        (ROWS[0] | {"test": {"input": [[[1]]], "output": [[[1]], [[2]]]}}, "input is missing"),
        (ROWS[0] | {"test": [{"input": [[1, None]]}]}, "column 1 is null"),
        ({"id": "a", "shown": ROWS[0]["train"], "asked": [[1]]}, "expected an object"),
    ],
)
def test_a_faulty_row_is_named_with_its_cause(row, cause, suffix):
    for source in (save(f"set/a.{suffix}", [row]), "set"):
        with pytest.raises(InputError, match=rf"a\.{suffix}.*{cause}"):
            load_tasks(source)


def test_no_row_of_a_folders_tasks_is_dropped_unsaid():
    save("set/log.jsonl", [PROSE])
    save("set/a.parquet", [{"id": "x", "task": None}, {"id": "y", "task": json.dumps(ROWS[0])}])
    with pytest.raises(InputError, match=r"a\.parquet: row 1, task x"):
        load_tasks("set")
    assert load_tasks("set", skip_faulty=True).ids == ["y"]


def test_a_damaged_file_gives_its_own_tasks_or_one_line():
    whole = Path(save("a.parquet", ROWS, write_page_checksum=True)).read_bytes()
    for place in np.random.default_rng(0).integers(len(whole), size=60):
        for data in (whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]):
            Path("a.parquet").write_bytes(data)
            try:
                assert list(load_tasks("a.parquet")) == list(TASKS)
            except InputError as error:
                assert str(error).startswith("a.parquet")


def test_a_pointer_and_misplaced_parquet_are_named():
    with pytest.raises(InputError, match="Parquet, which only tasks may be"):
        load_tasks(save("a.json", ROWS), save("set/a.parquet", ROWS))
    Path("set/a.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        load_tasks("set")


@pytest.mark.parametrize(
    ("module", "advice"),
    [
        ("pyarrow.parquet", r"install pyarrow, or arckit's extra \[parquet\]"),
        ("arckit.tasks.parquet", "add `import arckit.tasks.parquet` to the notebook"),
    ],
)
def test_a_missing_reader_is_named_with_the_way_out(module, advice, monkeypatch):
    save("set/a.parquet", ROWS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"a\.parquet: .*{advice}"):
        load_tasks("set")


def test_a_kernel_carries_the_reader_only_if_it_is_imported():
    assert Path(parquet.__file__) not in library_files(["arckit.load_tasks"], [])
    assert Path(parquet.__file__) in library_files(["import arckit.tasks.parquet"], [])
