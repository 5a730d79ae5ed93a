from pathlib import Path

import pytest
from chatting import TASKS

import arckit
from arckit import InputError
from arckit.config import ProgramsConfig
from arckit.programs import sandbox
from arckit.programs.sandbox import Execution, Session


def test_a_program_has_the_libraries_and_a_scratch_folder():
    code = "import scipy.ndimage\nopen('a', 'w').write('7')\nprint(open('a').read())"
    with Session(ProgramsConfig(seconds=60)) as session:
        assert session.run(code) == Execution("7\n")
        assert "variables are gone" in session.run("import os; os._exit(0)").error
        assert "NameError" in session.run("scipy").error


def test_without_confinement_nothing_runs_unless_the_user_consents(monkeypatch):
    child = Path("child.py").resolve()
    child.write_text(sandbox._CHILD.read_text().replace("libseccomp.so.2", "libnone.so"))
    monkeypatch.setattr(sandbox, "_CHILD", child)
    refusal = r"set programs\.unconfined=true"
    with pytest.raises(InputError, match=refusal):
        arckit.solve(TASKS, model="m", preset="programs")
    with Session(ProgramsConfig()) as session:
        for _ in range(2):
            with pytest.raises(InputError, match=refusal):
                session.run("1 + 1")
    with Session(ProgramsConfig(unconfined=True)) as session:
        assert session.run("1 + 1").printed == "2\n"
