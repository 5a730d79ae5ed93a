"""A scripted chat server on loopback, and tasks to ask it about.

As a program, `chatting.py PORT MODEL` is a server for a run to start. The first one in a folder
dies at its first request.
"""

import json
import os
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from helpers import serving

from arckit import Pair, Task

KEY = "sk-a-very-secret-key"


def copying_task(color):
    pairs = [Pair([[color, 0], [n, n]], [[color, 0], [n, n]]) for n in (1, 2, 3)]
    return Task(f"t{color}", pairs[:2], pairs[2:])


TASKS = [copying_task(color) for color in (4, 5, 6, 7)]


def completion(text, finish="stop", **fields):
    message = {"role": "assistant", "content": text, **fields}
    choice = {"index": 0, "finish_reason": finish, "message": message}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return 200, {"choices": [choice], "usage": usage}


def error(status, message="trouble", param=None):
    return status, {"error": {"message": message, "param": param}}


def program(body):
    return completion(f"Here:\n```python\ndef transform(grid):\n    {body}\n```")


def echo(body):
    """Answer a prompt of the prompting solver with its test input, which solves `TASKS`."""
    paragraphs = body["messages"][-1]["content"].split("\n\n")
    test_input = paragraphs[-2].partition("\n")[2]
    return completion(test_input)


@dataclass
class Script:
    """The server takes the `steps`, and then `otherwise`. Each is a reply or makes one."""

    otherwise: Any
    steps: list = field(default_factory=list)
    asked: list = field(default_factory=list)  # the bodies of the requests, with their keys
    endpoint: str = ""

    def settings(self, **prompting):
        """Return the settings that ask this server, with these changes to `prompting.*`."""
        prompting = {"endpoint": self.endpoint} | prompting
        return {f"prompting.{name}": value for name, value in prompting.items()}

    def respond(self, request):
        if request.command == "GET":
            return 200, b"{}", {}
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        self.asked.append(body | {"key": request.headers["Authorization"]})
        step = self.steps.pop(0) if self.steps else self.otherwise
        status, reply = step(body) if callable(step) else step
        headers = {"Content-Type": "application/json", "retry-after-ms": 1}
        return status, json.dumps(reply).encode(), headers


@contextmanager
def scripted(otherwise, port=0):
    script = Script(otherwise)
    with serving(script.respond, port) as url:
        script.endpoint = f"{url}/v1"
        yield script


def main(port, model):
    is_first = not Path("servers").exists()
    with Path("servers").open("a") as servers:
        print(os.getpid(), file=servers)
    print("x" * 2**20, model, flush=True)  # more than a pipe holds

    def respond(body):
        if is_first:
            os._exit(1)
        return program("return grid")

    with scripted(respond, int(port)):
        time.sleep(600)


if __name__ == "__main__":
    main(*sys.argv[1:])
