"""The examples of docs/extending.md, as they stand there."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import QUICK, ROOT, read, small_tasks, write

import arckit
from arckit.cli import main

PAGE = (ROOT / "docs/extending.md").read_text("utf-8")
BLOCKS = re.findall(r"(?s)```python\n(.*?)```", PAGE)
DEFINITIONS = [block for block in BLOCKS if re.match(r"def |class |narrow", block)]
COMMANDS = re.findall(r"(?m)^arckit (solve .*)", PAGE)
TASKS = small_tasks(2)


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text("\n".join(["import arckit", "import numpy as np", *DEFINITIONS]))


def test_each_example_is_short_and_each_definition_is_run():
    assert max(len(block.splitlines()) for block in BLOCKS) <= 15
    defined = re.findall(r"(?m)^(?:def |class )?(\w+)", "".join(DEFINITIONS))
    assert set(defined) == set(re.findall(r"mine\.py:(\w+)", " ".join(COMMANDS)))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_work(command):
    write("TASKS", TASKS.to_json())
    quick = [f"{key}={value}" for key, value in QUICK.items()]
    assert main([*shlex.split(command), "--out", "o", "--workers", "0", "--set", *quick]) == 0
    assert read("o/report.json")["skipped"] == read("o/report.json")["incidents"] == []


@pytest.mark.slow
@pytest.mark.parametrize("block", [block for block in BLOCKS if block not in DEFINITIONS])
def test_the_programs_work(block):
    names = {"arckit": arckit, "task": TASKS[0]}
    exec(block, names)
    assert names["run"].score == 1 and not names["run"].report["incidents"]
