import json
from pathlib import Path

import pytest
from helpers import read, tasks, write
from hypothesis import given
from hypothesis import strategies as st

from arckit import InputError, load_tasks
from arckit.tasks.parsing import parse_task

PAIR = {"input": [[1, 2]], "output": [[3]]}
TASK = {"train": [PAIR], "test": [{"input": [[4]]}, {"input": [[5]]}]}


def test_solutions_are_joined_by_id():
    challenges = write("c.json", {"a": TASK, "b": TASK})
    loaded = load_tasks(challenges, write("s.json", {"b": [[[1]], [[2]]], "a": [[[8]], [[9]]]}))
    assert [pair.output.item() for pair in loaded["a"].test] == [8, 9]
    assert loaded[1].id == "b" and "b" in loaded and loaded[:1].ids == ["a"]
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
    with pytest.raises(InputError, match=r"name one of arc_evaluation_challenges\.json, arc_test"):
        load_tasks("k")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(encoding):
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
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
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


@given(_JUNK, _JUNK)
def test_junk_gives_a_task_or_an_input_error(train, test):
    try:
        assert parse_task("a", {"train": train, "test": test}, "here").train
    except InputError as error:
        assert str(error).startswith("here")


def test_public_sets(shared):
    one_d = load_tasks(shared / "data/1d-arc")
    assert (len(one_d), max(task.max_side for task in one_d)) == (720, 93)
    kaggle = shared / "data/kaggle-2024/arc-agi_evaluation"
    joined = load_tasks(f"{kaggle}_challenges.json", f"{kaggle}_solutions.json")
    for task in joined:
        original = read(shared / f"data/arc-agi-1/evaluation/{task.id}.json")
        assert task.to_json()["test"] == original["test"]
    assert len(joined) == 400
