import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import read, tasks, write
from hypothesis import given
from hypothesis import strategies as st

from arckit import InputError, load_tasks
from arckit.tasks import archives
from arckit.tasks.parse import parse_task

PAIR = {"input": [[1, 2]], "output": [[3]]}
TASK = {"train": [PAIR], "test": [{"input": [[4]]}, {"input": [[5]]}]}
SAMPLES = [
    Path(__file__).with_name("inputs") / "accept" / name
    for name in ("zipped_kaggle.zip", "arc_heavy.jsonl", "split_bundle.json", "utf16.json")
]


def test_solutions_are_joined_by_id():
    challenges = write("c.json", {"a": TASK, "b": TASK})
    loaded = load_tasks(challenges, write("s.json", {"b": [[[1]], [[2]]], "a": [[[8]], [[9]]]}))
    assert [pair.output.item() for pair in loaded["a"].test] == [8, 9]
    assert loaded[1].id == "b"
    assert "b" in loaded
    assert loaded[:1].ids == ["a"]
    assert load_tasks(challenges)["a"].test[0].output is None


def test_nested_folders_keep_tasks_of_the_same_name_apart():
    for name in ("x/a.json", "y/a.json", "y/deep/b.JSON", "y/.hidden/c.json"):
        write(f"set/{name}", TASK)
    assert load_tasks("set").ids == ["x/a", "y/a", "b"]


def test_a_competition_folder_pairs_its_files_or_asks_which():
    write("k/arc_evaluation_challenges.json", {"a": TASK})
    write("k/arc_evaluation_solutions.json", {"a": [[[8]], [[9]]]})
    write("k/sample_submission.json", {"a": [{"attempt_1": [[0]], "attempt_2": [[0]]}]})
    assert load_tasks("k")["a"].has_answers
    write("mixed/old/hard_challenges.json", {"a": TASK})
    write("mixed/b.json", TASK)
    assert load_tasks("mixed").ids == ["b", "a"]
    write("k/arc_test_challenges.json", {"a": TASK})
    with pytest.raises(InputError, match="name one of k:evaluation, k:test"):
        load_tasks("k")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(encoding):
    Path("t.json").write_text(json.dumps(TASK, indent=1), encoding, newline="\r\n")
    assert load_tasks("t.json")["t"].to_json() == TASK


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1, 2], [3]], "row 1 has 1 cells, the rows above have 2"),
        ([[1, 10]], "row 0, column 1 is 10"),
        ([[True]], "row 0, column 0 is true"),
        ([[2.5]], "row 0, column 0 is 2.5"),
        ([[[1]]], "row 0, column 0 is [1]"),
        ([[]], "the grid is empty"),
        ([1, 2], "expected a list of rows"),
    ],
)
def test_a_bad_grid_is_refused_with_file_place_and_cause(rows, cause):
    write("c.json", {"a\nb": {**TASK, "train": [PAIR, {**PAIR, "output": rows}]}})
    with pytest.raises(InputError) as error:
        load_tasks("c.json")
    assert str(error.value).startswith(f"c.json: task a\\nb, train[1].output: {cause}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ('{"a": ', "line 1, column 7: not valid JSON"),
        ('{"a": 1, "a": 2}', "key a appears more than once"),
        ('{"a": [[[1]]]}', "solutions, not tasks"),
        ('{"a": [{"attempt_1": [[1]]}]}', "a submission"),
        ("[" * 100_000, "c.json: not valid JSON"),
        ('{"a": ' * 600 + "1" + "}" * 600, "c.json: nested too deeply"),
    ],
    ids=range(7),
)
def test_other_files_are_refused(text, cause):
    Path("c.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_tasks("c.json")


@pytest.mark.parametrize(("answers", "cause"), [({}, "no solution"), ({"a": [[[1]]]}, "1 sol.* 2")])
def test_solutions_must_fit(answers, cause):
    with pytest.raises(InputError, match=f"s.json: task a: {cause}"):
        load_tasks(write("c.json", {"a": TASK}), write("s.json", answers))


@given(tasks)
def test_tasks_round_trip(task):
    assert parse_task(task.id, task.to_json(), "") == task


_KEYS = st.sampled_from(["train", "test", "input", "output"])
_JUNK = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=2) | st.just(PAIR),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner),
)


def _containers(inner):
    keys = _KEYS | st.sampled_from(["data", "examples", "id", "attempt_1"])
    return st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)


@given(_JUNK, _JUNK)
def test_junk_gives_a_task_or_an_input_error(train, test):
    try:
        assert parse_task("a", {"train": train, "test": test}, "here").train
    except InputError as error:
        assert str(error).startswith("here")


@given(st.recursive(st.just(TASK) | _JUNK, _containers, max_leaves=6), st.booleans())
def test_any_json_gives_tasks_or_an_input_error(data, skip_faulty):
    write("junk/a.json", data)
    for path in ("junk", "junk/a.json", "junk/a.json:train"):
        with suppress(InputError):
            assert load_tasks(path, skip_faulty=skip_faulty).to_json()


def damage(whole, rng):
    """Put a stray byte in a few places, and cut the end off half of the time."""
    data = bytearray(whole)
    for start in rng.integers(len(data), size=rng.integers(1, 4)):
        stray = rng.choice([*b'[]{}",:-e0\n', *rng.bytes(9)])
        stop = start + rng.integers(3)
        data[start:stop] = [stray]
    length = rng.choice([len(data), rng.integers(len(data))])
    return data[:length]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_damaged_files_give_tasks_or_an_input_error(sample):
    rng = np.random.default_rng(0)
    for _ in range(150):
        Path(sample.name).write_bytes(damage(sample.read_bytes(), rng))
        try:
            assert load_tasks(sample.name).to_json()
        except InputError as error:
            assert str(error).startswith(sample.name)


def test_a_split_is_asked_for_and_chosen_after_a_colon():
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name in ("data/training/a.json", "data/evaluation/b.json"):
            archive.write(write(f"set/{name}", TASK))
    for path in ("set", "set.zip"):
        with pytest.raises(InputError, match=f"name one of {path}:evaluation, {path}:training"):
            load_tasks(path)
        assert load_tasks(f"{path}:training").ids == ["a"]
        with pytest.raises(InputError, match="no split test; it has evaluation, training"):
            load_tasks(f"{path}:test")
    bundle = write("bundle.json", {"train": {"a": TASK}, "test": [TASK, {"id": 7, **TASK}]})
    assert load_tasks(bundle).ids == ["a", "test_0", "7"]
    assert load_tasks("bundle.json:train").ids == ["a"]


@pytest.mark.parametrize(
    "layout",
    ["{}/challenges.json", "{}/arc_challenges.json", "{}-00000-of-00001.jsonl", "arc_{}.json"],
)
def test_splits_are_never_mixed_unasked(layout):
    for split in ("train", "val"):
        write(f"set/{layout.format(split)}", {split + "_task": TASK})
    with pytest.raises(InputError, match="several splits"):
        load_tasks("set")
    assert load_tasks("set:Val").ids == ["val_task"]
    assert len(load_tasks("set:all")) == 2


def test_linked_folders_are_followed_but_not_in_circles():
    write("elsewhere/a.json", TASK)
    Path("set").mkdir()
    Path("set/link").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../set")
    assert load_tasks("set").ids == ["a"]


def test_faulty_tasks_can_be_skipped_and_are_counted():
    ragged = {**TASK, "test": [{"input": [[1], []]}]}
    write("set/map.json", {"a": TASK, "b": ragged, "c": 5})
    Path("set/broken.json").write_text("{")
    lines = [json.dumps(TASK), "{é", json.dumps(ragged)]
    Path("set/lines.jsonl").write_text("\n".join(lines), "cp1252")
    loaded = load_tasks("set", skip_faulty=True)
    assert loaded.ids == ["lines_0", "a"]
    assert len(loaded.faults) == 5
    with pytest.raises(InputError, match="no tasks found; the first of 1 faults"):
        load_tasks("set/broken.json", skip_faulty=True)


def test_a_damaged_task_in_a_folder_is_not_taken_for_metadata():
    write("set/a.json", TASK)
    write("set/about.json", {"train": 400, "test": ["x"]})
    assert load_tasks("set").ids == ["a"]
    for damaged in ({"Train": [PAIR]}, {"train": None}, {"train": json.dumps([PAIR])}):
        write("set/b.json", damaged)
        with pytest.raises(InputError, match=r"b\.json"):
            load_tasks("set")


def test_lines_may_be_named_json_and_saved_as_utf16():
    Path("t.json").write_text(f"{json.dumps(TASK)}\n" * 2, "utf-16", newline="\r\n")
    Path("t.jsonl").write_text(json.dumps([TASK, TASK], indent=1))
    assert load_tasks("t.json").ids == load_tasks("t.jsonl").ids == ["t_0", "t_1"]


def test_input_over_a_limit_is_refused(monkeypatch):
    def sized(side):
        return write("t.json", {**TASK, "test": [{"input": [[0] * side]}]})

    assert load_tasks(sized(256))[0].max_side == 256
    with pytest.raises(InputError, match="257 cells is over the limit of 256"):
        load_tasks(sized(257))
    assert load_tasks(write("t.json", {**TASK, "note": "[" * 99}))
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", " " * 2**21 + json.dumps(TASK))
    for limit in ("MAX_DOCUMENT", "MAX_ARCHIVE"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="limit of 1 MiB"):
            patch.setattr(archives, limit, 2**20)
            load_tasks("set.zip")
    assert load_tasks("set.zip").ids == ["a"]
    assert not list(Path().rglob("a.json"))


def test_the_public_sets_load(shared):
    one_d = load_tasks(shared / "data/1d-arc")
    assert len(one_d) == 720
    assert max(task.max_side for task in one_d) == 93
    kaggle = shared / "data/kaggle-2024/arc-agi_evaluation"
    joined = load_tasks(f"{kaggle}_challenges.json", f"{kaggle}_solutions.json")
    for task in joined:
        original = read(shared / f"data/arc-agi-1/evaluation/{task.id}.json")
        assert task.to_json()["test"] == original["test"]
    assert len(joined) == 400
