import pytest
from helpers import grid, read, write

from arckit import InputError, Pair, Task, load_tasks
from arckit.candidates import Candidate, Result
from arckit.submission import make_submission, read_submission, score_submission

ONE = Pair(grid([1]), grid([1]))
TWO = Pair(grid([2]), grid([2, 2]))
TASKS = [Task("a", (ONE,), (ONE, TWO)), Task("b", (ONE,), (TWO,))]
ENTRY = {"attempt_1": [[0]], "attempt_2": [[0]]}


def test_the_metric_gives_part_credit_and_counts_every_task():
    right_at_second = [Candidate([[7]]), Candidate([[1]])]
    wrong_shape = [Candidate([[2]])]  # it would broadcast to the answer [[2, 2]]
    result = Result("a", [right_at_second, wrong_shape])
    make_submission(TASKS, {"a": result}).save("s.json")
    submission = read_submission("s.json", TASKS)
    assert score_submission(submission, TASKS) == 0.25
    assert score_submission(submission, TASKS, attempts=1) == 0
    assert read("s.json")["b"] == [ENTRY]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"c": [ENTRY]}, "task c is not among"),
        ({"b": []}, "task b: 0 entries for 1 test inputs"),
        ({"b": ENTRY}, "task b: expected a list"),
        ({"b": [{"attempt_1": [[0]]}]}, r"test\[0\]: expected attempt_1 and attempt_2"),
        ({"b": [{**ENTRY, "attempt_3": [[0]]}]}, "expected attempt_1 and attempt_2"),
        ({"b": [{**ENTRY, "attempt_2": [[0] * 31]}]}, "attempt_2: a side of 31, over 30"),
        ({"b": [{**ENTRY, "attempt_2": [[1.0]]}]}, "integers"),
        ({"b": [{**ENTRY, "attempt_1": []}]}, "empty"),
    ],
)
def test_validation_is_strict(change, cause):
    path = write("s.json", {"a": [ENTRY, ENTRY], "b": [ENTRY], **change})
    with pytest.raises(InputError, match=cause):
        read_submission(path, TASKS)


def test_lenient_reading_notes_the_faults_and_keeps_the_valid_attempts():
    half_valid = {"attempt_1": [[1.0]], "attempt_2": [[1]]}
    faults = []
    submission = read_submission(write("s.json", {"a": [half_valid, ENTRY]}), TASKS, faults)
    assert [attempt.tolist() for attempt in submission["a"][0]] == [[], [[1]]]
    assert submission["b"] == [()]
    assert len(faults) == 2


def test_a_missing_task_is_refused():
    with pytest.raises(InputError, match="task a is missing"):
        read_submission(write("s.json", {"b": [ENTRY]}), TASKS)


def test_a_wide_task_allows_wide_answers():
    wide = [Task("w", (ONE,), (Pair(grid([0] * 93)),))]
    path = write("s.json", {"w": [{**ENTRY, "attempt_1": [[0] * 93]}]})
    assert read_submission(path, wide)["w"][0][0].shape == (1, 93)


def test_kaggles_sample_is_valid(shared):
    tasks = load_tasks(shared / "data/kaggle-2024/arc-agi_test_challenges.json")
    assert len(read_submission(shared / "data/kaggle-2024/sample_submission.json", tasks)) == 100
