"""A rehearsal's Python reaches nothing of the entry but what stands in for Kaggle."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from entries import put
from helpers import ROOT

from arckit.kaggle.entry.isolation import isolated


@pytest.mark.parametrize(
    ("code", "works"),
    [
        ("open('carried.txt')", True),
        ("open(f'{entry}/mounted/table.txt')", True),
        ("import numpy", True),
        ("open(f'{entry}/forgotten.txt')", False),
        ("open('../../forgotten.txt')", False),
        ("import forgotten", False),
        ("import elsewhere", False),
        ("import sys; sys.path.append(entry); import forgotten", False),
        ("import subprocess; subprocess.run('forgotten-program')", False),
        (f"open({str(ROOT / 'arckit/plots.py')!r})", False),
    ],
)
def test_only_the_stand_ins_are_within_reach(code, works, tmp_path, monkeypatch):
    entry = tmp_path / "entry"
    working = entry / "build/working"
    names = ["forgotten.txt", "forgotten.py", "mounted/table.txt", "build/working/carried.txt"]
    put({entry / name: "" for name in names} | {"other/elsewhere.py": ""})
    put({entry / "bin/forgotten-program": "#!/bin/sh"})
    (entry / "bin/forgotten-program").chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(entry), str(Path("other").absolute())]))
    monkeypatch.setenv("PATH", str(entry / "bin"), prepend=os.pathsep)

    def succeeds():
        command = [sys.executable, "-c", f"entry = {str(entry)!r}\n{code}"]
        return subprocess.run(command, cwd=working, capture_output=True).returncode == 0

    assert succeeds()
    with isolated(entry, [working, entry / "mounted"]):
        assert succeeds() == works
