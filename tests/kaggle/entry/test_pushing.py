"""Kaggle's real client, in a process that can reach nothing but our stand-in on loopback."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import serving, small_tasks, write

from arckit import lab, solve
from arckit.cli import main

CLIENT = """
import sys

def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise SystemExit(f"tried to reach {arguments[0]}")

sys.addaudithook(only_loopback)
from kagglesdk import kaggle_env  # the client has no setting for its address

kaggle_env._env_to_endpoint.update(dict.fromkeys(kaggle_env.KaggleEnv, sys.argv.pop(1)))
from arckit.cli import main

sys.exit(main())
"""


def respond(server, request):
    if request.command == "GET":
        name = request.path.removeprefix("/files/")
        return 404 if name in server.expired else 200, Path("output", name).read_bytes(), {}
    server.requests.append(
        asked := json.loads(request.rfile.read(int(request.headers["Content-Length"])))
    )
    reply = {"url": "https://kaggle.invalid/kernel", "versionNumber": 7, **server.reply}
    if request.path.endswith("ListKernelSessionOutput"):
        names = sorted(
            p.relative_to("output").as_posix() for p in Path("output").rglob("*") if p.is_file()
        )
        start = int(asked.get("pageToken") or 0)
        files = [
            {"url": f"{server.address}/files/{n}", "fileName": n} for n in names[start : start + 3]
        ]
        reply = {"files": files, "log": "the log"}
        reply |= {"nextPageToken": str(start + 3)} if names[start + 3 :] else {}
    return server.status, json.dumps(reply).encode(), {"Content-Type": "application/json"}


@pytest.fixture
def server(built):
    server = SimpleNamespace(requests=[], reply={}, status=200, expired=[])
    with serving(partial(respond, server)) as server.address:
        yield server


def kaggle(server, *arguments, login=True):
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    environment |= {"KAGGLE_USERNAME": "someone", "KAGGLE_KEY": "made-up"} if login else {}
    command = [sys.executable, "-c", CLIENT, server.address, "kaggle", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_both_kernels_arrive(server):
    assert kaggle(server, "push", "--wheels").returncode == 0
    pushed = kaggle(server, "push")
    assert "submit arc-prize-2024 -k someone/arckit-submit -v 7 -f submission.json" in pushed.stdout
    wheels, submit = server.requests
    assert wheels["enableInternet"] and [wheels["slug"]] == submit["kernelDataSources"]
    assert submit["isPrivate"] and submit["enableGpu"] and not submit["enableInternet"]
    assert submit["machineShape"] == "NvidiaTeslaT4" and len(submit["modelDataSources"]) == 1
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
def test_a_rejection_fails_the_push(server, status, reply, cause):
    server.status, server.reply = status, reply
    pushed = kaggle(server, "push")
    assert pushed.returncode == 1 and cause in pushed.stderr and "Traceback" not in pushed.stderr


def test_nothing_is_sent_without_credentials_or_a_passed_check(server):
    assert "no Kaggle credentials" in kaggle(server, "push", login=False).stderr
    assert main(["kaggle", "build", "--model", "not/a/model"]) == 0
    assert kaggle(server, "push").returncode == 2 and server.requests == []


def test_an_evaluation_is_a_kernel_of_its_own_and_leaves_the_submission_alone(server):
    assert kaggle(server, "push", "--evaluate", "20", "--time-limit", "1h").returncode == 0
    assert "queued" in kaggle(server, "status").stdout  # which a reply says by having no status
    assert (
        kaggle(server, "push", "--evaluate", "20").returncode
        == kaggle(server, "push").returncode
        == 0
    )
    short, asked, fair, real = server.requests
    assert (short["slug"], asked["kernelSlug"]) == (
        "someone/arckit-submit-evaluate",
        "arckit-submit-evaluate",
    )
    assert short["modelDataSources"] == real["modelDataSources"] and not short["enableInternet"]
    for pushed, evaluate, limit in ((short, 20, "1h"), (fair, 20, "8280s"), (real, None, "11h30m")):
        assert f"evaluate = {evaluate}" in pushed["text"] and f"limit = '{limit}'" in pushed["text"]


def test_what_is_fetched_is_a_run_folder(server):
    tasks = small_tasks(3)
    run = solve(
        tasks, settings={"solver": lambda t: [[t.test[0].input]]}, out="output/run", workers=1
    )
    write("output/run/tasks.json", tasks.to_json())
    server.reply = {"status": "RUNNING"}
    assert "running, so there is nothing to fetch yet" in kaggle(server, "fetch").stderr
    server.reply, server.expired = {"status": "COMPLETE"}, ["run/tasks.json"]
    assert "404" in kaggle(server, "fetch").stderr
    server.expired = []
    assert "Answered:   3 of 3" in kaggle(server, "fetch").stdout
    folder = "runs/arckit-submit-1"
    assert lab.open_run(folder, tasks).submission.to_json() == run.submission.to_json()
    assert main(["rerank", folder, f"{folder}/tasks.json", "--rule", "votes", "--out", "new"]) == 0
    assert "not empty" in kaggle(server, "fetch", "--out", folder).stderr


def test_a_failed_kernel_says_why_and_gives_its_log(server):
    server.reply = {"status": "ERROR", "failureMessage": "out of time"}
    for command in ("status", "fetch"):
        done = kaggle(server, command)
        assert done.returncode == 1 and "out of time" in done.stderr
    assert Path("runs/arckit-submit-1/kernel/arckit-submit.log").read_text() == "the log"
