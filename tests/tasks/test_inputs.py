"""`inputs/expected.json` lists the forms that must load and the faults that must be refused."""

import json
import re
from pathlib import Path

import pytest

from arckit import InputError, load_tasks

INPUTS = Path(__file__).with_name("inputs")
EXPECTED = json.loads((INPUTS / "expected.json").read_text())


def load(case):
    solutions = INPUTS / case["solutions"] if "solutions" in case else None
    return load_tasks(INPUTS / case["path"], solutions)


def test_every_case_is_here():
    assert (len(EXPECTED["accept"]), len(EXPECTED["refuse"])) == (36, 31)


@pytest.mark.parametrize("case", EXPECTED["accept"].values(), ids=EXPECTED["accept"])
def test_accepted(case):
    tasks = load(case)
    tests = [pair for task in tasks for pair in task.test]
    pairs = [pair for task in tasks for pair in task.train] + tests
    found = {
        "tasks": len(tasks),
        "demonstrations": len(pairs) - len(tests),
        "test_inputs": len(tests),
        "answers": len([pair for pair in tests if pair.output is not None]),
        "cell_sum": sum(int(grid.sum()) for pair in pairs for grid in pair.grids),
    }
    assert found == {key: case[key] for key in found}
    assert sorted(tasks.ids) == sorted(case.get("ids", tasks.ids))


@pytest.mark.parametrize("case", EXPECTED["refuse"].values(), ids=EXPECTED["refuse"])
def test_refused(case):
    with pytest.raises(InputError) as error:
        load(case)
    message = str(error.value)
    path = str(INPUTS / case.get("solutions", case["path"]))
    assert message.startswith(path)
    cause = message.removeprefix(path).lower()
    assert any(word in cause for word in case["message_any_of"])
    for place in re.findall(r"(?:row|column|task) \w+|\S+", case.get("where", "")):
        assert place in cause
