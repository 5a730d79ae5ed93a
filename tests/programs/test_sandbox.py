import os
import signal
import subprocess
import sys
import tempfile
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


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_on_another_system_no_process_starts_without_consent(platform, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.delattr(subprocess, "Popen")
    with Session(ProgramsConfig()) as session, pytest.raises(InputError, match="not Linux"):
        session.run("1 + 1")


def test_without_the_names_of_unix_code_runs_only_with_consent_and_is_still_ended(monkeypatch):
    child = Path("child.py").resolve()
    child.write_text(
        "import runpy, signal, sys\n"
        "sys.modules['resource'] = sys.modules['fcntl'] = None\n"
        "del signal.SIGKILL\n"
        f"runpy.run_path({str(sandbox._CHILD)!r}, run_name='__main__')"
    )
    monkeypatch.setattr(sandbox, "_CHILD", child)
    monkeypatch.delattr(os, "killpg")
    monkeypatch.delattr(signal, "SIGKILL")
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    refusal = pytest.raises(InputError, match=r"set programs\.unconfined=true")
    with Session(ProgramsConfig(), "open('../ran', 'w')") as session, refusal:
        session.run("1 + 1")
    assert not Path("ran").exists()
    with Session(ProgramsConfig(unconfined=True, seconds=1), "open('../ran', 'w')") as session:
        assert "ran over 1 s" in session.run("while True: pass").error
    assert Path("ran").exists()


def test_every_module_is_imported_without_the_names_of_unix():
    program = """
import os, pkgutil, signal, sys
sys.modules["resource"] = sys.modules["fcntl"] = None
del os.killpg, os.fork, os.setsid, signal.SIGKILL, signal.SIGALRM, signal.SIGHUP, signal.setitimer
for package in ("arckit.chat", "arckit.programs", "arckit.prompting"):
    for module in pkgutil.iter_modules(pkgutil.resolve_name(package).__path__):
        if module.name != "local":  # torch goes by the system's name
            pkgutil.resolve_name(f"{package}.{module.name}")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
