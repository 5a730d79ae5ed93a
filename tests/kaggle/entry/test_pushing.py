"""Kaggle's real client can reach nothing here but our stand-in on loopback."""

import json
import os
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pytest
from entries import build
from helpers import serving, small_tasks, write
from kagglesdk import kaggle_env

from arckit import lab, solve
from arckit.cli import main

PAGE_SIZE = 3


@dataclass
class FakeKaggle:
    """This answers every call with `reply`, and serves the folder `output` as a kernel's."""

    address: str = ""
    status: int = 200
    log: str = "the log"
    reply: dict = field(default_factory=dict)
    expired: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def respond(self, request):
        if request.command == "GET":
            name = request.path.removeprefix("/files/")
            return 404 if name in self.expired else 200, Path("output", name).read_bytes(), {}
        asked = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        self.requests.append(asked)
        if request.path.endswith("ListKernelSessionOutput"):
            reply = self.page_of_output(int(asked.get("pageToken") or 0))
        else:
            reply = {"url": "https://kaggle.invalid/kernel", "versionNumber": 7, **self.reply}
        return self.status, json.dumps(reply).encode(), {"Content-Type": "application/json"}

    def page_of_output(self, start):
        paths = sorted(path for path in Path("output").rglob("*") if path.is_file())
        names = [path.relative_to("output").as_posix() for path in paths]
        end = start + PAGE_SIZE
        files = [{"url": f"{self.address}/files/{x}", "fileName": x} for x in names[start:end]]
        page = {"files": files, "log": self.log}
        if names[end:]:
            page["nextPageToken"] = str(end)
        return page


@pytest.fixture
def server(built, monkeypatch):
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    server = FakeKaggle()
    with serving(server.respond) as server.address:
        # The client has no setting for its address.
        for environment in kaggle_env.KaggleEnv:
            monkeypatch.setitem(kaggle_env._env_to_endpoint, environment, server.address)
        yield server


@pytest.fixture
def kaggle(server, monkeypatch, capsys):
    """Return a function that runs `arckit kaggle`, checks its exit status and gives its output."""

    def run(*arguments, status=0, login=True):
        for name in [name for name in sys.modules if name.partition(".")[0] == "kaggle"]:
            monkeypatch.delitem(sys.modules, name)  # The client logs in when it is imported.
        environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
        if login:
            environment |= {"KAGGLE_USERNAME": "someone", "KAGGLE_KEY": "made-up"}
        capsys.readouterr()
        with patch.dict(os.environ, environment, clear=True):
            assert main(["kaggle", *arguments]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def test_both_kernels_arrive(server, kaggle):
    kaggle("push", "--wheels")
    shown = kaggle("push")
    assert "submit arc-prize-2024 -k someone/arckit-submit -v 7 -f submission.json" in shown
    wheels, submit = server.requests
    assert wheels["enableInternet"]
    assert submit["kernelDataSources"] == [wheels["slug"]]
    assert submit["isPrivate"]
    assert submit["enableGpu"]
    assert not submit["enableInternet"]
    assert submit["machineShape"] == "NvidiaTeslaT4"
    assert len(submit["modelDataSources"]) == 1
    assert json.loads(submit["text"])["metadata"]["kernelspec"]["name"] == "python3"


@pytest.mark.parametrize(
    ("status", "reply", "cause"),
    [
        (200, {"error": "over quota"}, "refused the kernel: over quota"),
        (200, {"invalidModelSources": ["a/b"]}, "rejected the model source a/b"),
        (200, {"invalidKernelSources": ["a/c"]}, "push --wheels"),
        (200, {"invalidCompetitionSources": ["d"]}, "rejected the competition source d"),
        (403, {}, "the push failed: 403"),
    ],
)
def test_a_rejection_fails_the_push(server, kaggle, status, reply, cause):
    server.status = status
    server.reply = reply
    assert cause in kaggle("push", status=1)


def test_nothing_is_sent_without_credentials_or_a_passed_check(server, kaggle):
    assert "no Kaggle credentials" in kaggle("push", status=2, login=False)
    build("--model", "not/a/model")
    kaggle("push", status=2)
    assert server.requests == []


def test_an_evaluation_is_a_kernel_of_its_own_and_leaves_the_submission_alone(server, kaggle):
    kaggle("push", "--evaluate", "20", "--time-limit", "1h")
    assert "queued" in kaggle("status")  # A reply says so by having no status.
    kaggle("push", "--evaluate", "20")
    kaggle("push")
    short, asked, fair, real = server.requests
    assert short["slug"] == "someone/arckit-submit-evaluate"
    assert asked["kernelSlug"] == "arckit-submit-evaluate"
    assert short["modelDataSources"] == real["modelDataSources"]
    assert not short["enableInternet"]
    for pushed, evaluate, limit in ((short, 20, "1h"), (fair, 20, "8280s"), (real, None, "11h30m")):
        assert f"evaluate = {evaluate}" in pushed["text"]
        assert f"limit = '{limit}'" in pushed["text"]


def test_a_push_is_not_noted_over_a_users_file(kaggle):
    Path("build/last-push").write_text("mine")
    kaggle("push")
    assert Path("build/last-push").read_text() == "mine"
    assert "someone/arckit-submit: queued" in kaggle("status")


def test_what_is_fetched_is_a_run_folder(server, kaggle):
    tasks = small_tasks(3)
    settings = {"solver": lambda task: [[task.test[0].input]]}
    run = solve(tasks, settings=settings, out="output/run", workers=0)
    write("output/run/tasks.json", tasks.to_json())
    write("runs/arckit-submit-1", "mine")

    server.reply = {"status": "RUNNING"}
    assert "running, so there is nothing to fetch yet" in kaggle("fetch", status=1)
    server.reply = {"status": "COMPLETE"}
    server.expired = ["run/tasks.json"]
    assert "404" in kaggle("fetch", status=1)
    server.expired = []
    assert "Answered:   3 of 3" in kaggle("fetch")

    folder = "runs/arckit-submit-2"
    assert lab.open_run(folder, tasks).submission.to_json() == run.submission.to_json()
    assert main(["rerank", folder, f"{folder}/tasks.json", "--rule", "votes", "--out", "new"]) == 0
    assert "not empty" in kaggle("fetch", "--out", folder, status=2)


def test_a_failed_kernel_says_why_and_gives_its_log(server, kaggle):
    server.reply = {"status": "ERROR", "failureMessage": "out of time"}
    assert "out of time" in kaggle("status", status=1)
    log = Path("runs/arckit-submit-1/kernel/arckit-submit.log")
    assert f"(out of time); its log is {log}" in kaggle("fetch", status=1)
    assert log.read_text() == "the log"


def test_a_failed_kernel_without_a_log_is_not_said_to_have_one(server, kaggle):
    server.reply = {"status": "ERROR"}
    server.log = ""
    assert "log" not in kaggle("status", status=1)
    message = kaggle("fetch", status=1)
    assert "no log or output" in message
    assert "runs" not in message
    write("output/submission.json", {})
    assert "no log of it, but its output is in runs" in kaggle("fetch", status=1)


def test_datasets_arrive(server, kaggle):
    kaggle("push", "--dataset", "someone/tables")
    assert server.requests[0]["datasetDataSources"] == ["someone/tables"]
