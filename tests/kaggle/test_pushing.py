"""Kaggle's real client, in a process that can reach nothing but our stand-in on loopback."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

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


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        reply = {"url": "https://kaggle.invalid/kernel", "versionNumber": 7, **self.server.reply}
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def server(built):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.reply, server.status = [], {}, 200
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def kaggle(server, *arguments, login=True):
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    environment |= {"KAGGLE_USERNAME": "someone", "KAGGLE_KEY": "made-up"} if login else {}
    address = f"http://127.0.0.1:{server.server_port}"
    command = [sys.executable, "-c", CLIENT, address, "kaggle", *arguments]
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
