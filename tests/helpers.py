import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from arckit import Arc1D, Pair, Task

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests/cases"
# As the large models train: one adapter for many tasks.
JOINT = {"train.mode": "joint", "train.lora_rank": 16, "train.optimizer": "adamw"}
JOINT |= {"train.learning_rate": 2e-4, "train.embedding_learning_rate": 2e-5, "train.good_loss": 0}
JOINT |= {"train.known_loss": 0}
QUICK = JOINT | {"train.sequences": 2, "search.views": 2, "score.views": 2}
_STAGE = {"steps": 6, "batch_size": 5}
TINY_HRM = {
    "hrm.shape": {"width": 16, "heads": 2, "blocks": 1, "mlp_width": 16},
    "hrm.variants": 4,
    **{f"hrm.{stage}": _STAGE for stage in ("pretrain", "finetune", "overfit")},
}

grids = arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 9))
pairs = st.lists(st.builds(Pair, grids, grids), min_size=1, max_size=4).map(tuple)
tasks = st.builds(Task, st.just("task"), pairs, pairs)


def grid(*rows):
    return np.array(rows, np.int8)


def small_tasks(count, tests=1):
    families = ("move_1p", "fill", "recolor_oe", "hollow", "flip")
    return Arc1D(families, max_width=12, tests=tests).tasks(count, split="tests")


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(data))
    return str(path)


def read(path):
    return json.loads(Path(path).read_text())


def fault_environment(folder, **plan):
    plan = json.dumps({"folder": str(Path(folder).resolve()), **plan})
    return {"PYTHONPATH": str(ROOT / "tests/faulty"), "ARCKIT_FAULTS": plan}


def stage_fake_solver(monkeypatch, faults, **plan):
    """Give runs a solver without a model, in worker processes and in this one."""
    environment = fault_environment(".", fake=True, faults=faults, **plan)
    monkeypatch.syspath_prepend(environment["PYTHONPATH"])
    if "unsloth" in plan:
        monkeypatch.syspath_prepend(Path(write("site/unsloth.py", "")).parent.resolve())
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    spec = spec_from_file_location("faulty", ROOT / "tests/faulty/sitecustomize.py")
    spec.loader.exec_module(faulty := module_from_spec(spec))
    monkeypatch.setattr("arckit.run.solvers.make_solver", faulty.make_solver)


@contextmanager
def serving(respond, port=0):
    """A server on loopback. `respond(request)` gives the status, the body and extra headers."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            status, body, headers = respond(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
