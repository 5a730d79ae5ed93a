"""A scripted chat server on loopback. As a program, it is one for a run to start."""

import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from helpers import serving


def completion(text, finish="stop", **more):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": text, **more},
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return 200, {"choices": [choice], "usage": usage}


def error(status, message="trouble", param=None):
    return status, {"error": {"message": message, "param": param}}


@contextmanager
def scripted(otherwise, port=0):
    """It takes the steps in `script`, and then `otherwise`. Each is a reply or a function."""

    def respond(request):
        if request.command == "GET":
            return 200, b"{}", {}
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        state.asked.append(body | {"key": request.headers["Authorization"]})
        step = state.script.pop(0) if state.script else state.otherwise
        status, reply = step(body) if callable(step) else step
        headers = {"Content-Type": "application/json", "retry-after-ms": 1}
        return status, json.dumps(reply).encode(), headers

    state = SimpleNamespace(asked=[], script=[], otherwise=otherwise)
    with serving(respond, port) as url:
        state.settings = {"prompting.endpoint": f"{url}/v1"}
        yield state


if __name__ == "__main__":
    is_first = not Path("servers").exists()
    with Path("servers").open("a") as servers:
        print(os.getpid(), file=servers)
    print("x" * 2**20, sys.argv[2], flush=True)  # more than a pipe holds
    program = completion("```python\ndef transform(grid):\n    return grid\n```")
    with scripted(lambda _: os._exit(1) if is_first else program, int(sys.argv[1])):
        time.sleep(600)
