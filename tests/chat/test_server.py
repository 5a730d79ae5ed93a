"""A run starts its own server on loopback."""

import math
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from chatting import TASKS
from helpers import ROOT, is_gone, wait_for

import arckit
from arckit import InputError, RunError, lab
from arckit.chat.identity import dependencies
from arckit.chat.server import running
from arckit.config import PromptingConfig
from arckit.presets import configure
from arckit.prompting.solver import PromptingDescription

PYTHON = shlex.quote(sys.executable)
# It prints 40 MB, writes to the file that it is given, and then serves its working folder.
NOISY_SERVER = """
import http.server, sys
for _ in range(40):
    print("x" * 10**6)
print("the last line", flush=True)
with open(sys.argv[2], "a") as own_log:
    own_log.write("started")
address = ("127.0.0.1", int(sys.argv[1]))
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""


def solve(command, model="m"):
    settings = {"prompting.server": command}
    return arckit.solve(TASKS[0], model=model, preset="programs", settings=settings, workers=0)


def has_ended(pid):
    try:
        return is_gone(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return True


def test_the_run_starts_restarts_and_ends_its_server(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    script = shlex.quote(str(ROOT / "tests/chatting.py"))
    run = solve(f"{PYTHON} {script} {{port}} {{model}}", model="a; b")
    assert run.score == 1 and not run.report["incidents"]
    assert (run.folder / "logs/server.log").read_text().count("x a; b") == 2
    pids = [int(line) for line in Path("servers").read_text().split()]
    wait_for(lambda: all(map(has_ended, pids)))
    [result] = lab.open_run(run.folder, TASKS[0]).results.values()
    assert result.candidates[0][0].verified == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [("false", r"status 1 \(\)"), ("sh -c 'echo no GPU >&2; exit 3'", r"status 3 \(no GPU\)")],
)
def test_a_server_that_ends_at_once_is_reported_with_its_last_words(command, cause):
    with pytest.raises(RunError, match=f"prompting.server: ended with {cause}"):
        solve(f"{command} {{port}}")


def test_on_windows_the_user_is_told_to_start_it(monkeypatch):
    config = configure("prompting", {"prompting.server": r"C:\server.exe {port}"})
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match=r"start it yourself, and set prompting\.endpoint"):
        PromptingDescription().find_model("m", config, TASKS)


def test_its_output_neither_fills_the_disk_nor_counts_as_a_change():
    Path("noisy.py").write_text(NOISY_SERVER)
    Path("logs").mkdir()
    config = PromptingConfig(server=f"{PYTHON} noisy.py {{port}} own.log")
    before = dependencies("m", config)
    with running("m", config, Path("logs/server.log"), math.inf):
        pass
    assert sum(log.stat().st_size for log in Path("logs").iterdir()) < 20e6
    assert "the last line" in Path("logs/server.log").read_text()
    assert Path("own.log").exists()
    assert dependencies("m", config) == before


@pytest.mark.slow
def test_against_transformers_serve():
    prompting = {
        "server": "transformers serve {model} --dtype float32 --host 127.0.0.1 --port {port}",
        "max_reply_tokens": 16,
        "prompt": "few_shot",
        "concurrency": 1,
    }
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    run = arckit.solve(TASKS[0], model=model, preset="prompting", settings={"prompting": prompting})
    assert run.report["counts"]["replies"] == 2
    assert run.report["counts"]["reply_tokens"] > 0
    assert not run.report["incidents"]
