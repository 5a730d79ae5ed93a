"""Puts faults into any process that has this folder on its path, as `ARCKIT_FAULTS` asks.

The variable holds JSON: `folder` for counting across processes, `fake` for a solver without a
model, and `faults`, each a place (a task id, `loading`, `training`, `step` or `pass`), a kind,
and the visits to that place on which it strikes (null for all). The task `hold` waits for a file
`go`. With `unsloth`, `auto` chooses
that backend on a CPU too, and a place such as `unsloth step` or `unsloth import` is only there.
"""

import errno
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

PLAN = json.loads(os.environ.get("ARCKIT_FAULTS", "{}"))


def strikes(place):
    for at, kind, visits in PLAN.get("faults", []):
        if at == place:
            with Path(PLAN["folder"], f"visits-{place}").open("ab") as counter:
                counter.write(b".")
                counter.flush()
                if visits is None or counter.tell() in visits:
                    return kind
    return None


def visit(place):
    match strikes(place) or (PLAN.get("on_unsloth") and strikes(f"unsloth {place}")):
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "oom":
            raise RuntimeError("CUDA out of memory")
        case "nan":
            raise FloatingPointError("not finite")
        case "refuse":
            from arckit import InputError

            raise InputError("unreadable")
        case "crash":
            raise ZeroDivisionError("boom")


def backend():
    return "unsloth" if PLAN["on_unsloth"] else "transformers" if "unsloth" in PLAN else "fake"


class FakeSolver:
    """Answers with the input, unsure of tasks whose id ends in 1, and logs what it is asked."""

    def describe(self):
        return {"backend": backend()}

    def measure(self):
        return {"training_tokens": 100, "training_seconds": 2 if PLAN["on_unsloth"] else 1}

    def prepare(self, tasks, budget):
        self.shard = [task.id for task in tasks]
        return [1.0]

    def solve(self, task, budget, previous):
        from arckit.candidates import Candidate, Cost, Result

        assert not any(pair.output is not None for pair in task.test)
        entry = {"task": task.id, "shard": self.shard, "pid": os.getpid(), **vars(budget)}
        with Path(PLAN["folder"], "jobs.jsonl").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        while task.id == PLAN.get("hold") and not Path(PLAN["folder"], "go").exists():
            time.sleep(0.01)
        time.sleep(seconds := PLAN.get("seconds", {}).get(task.id, 0.01))
        found = {0: -2.0 if task.id.endswith("1") else 0.0}
        candidates = [[Candidate(pair.input, found)] for pair in task.test]
        return Result(task.id, candidates, cost=Cost(0, seconds, 0, 1, 1), effort=budget.effort)


class Faulty:
    def __init__(self, solver):
        self.solver, self.describe, self.shards = solver, solver.describe, []
        self.measure = getattr(solver, "measure", dict)

    def prepare(self, tasks, budget):
        if budget.adapt and tasks not in self.shards:
            visit("training")
            self.shards.append(tasks)
        return self.solver.prepare(tasks, budget)

    def solve(self, task, budget, previous):
        visit(task.id)
        return self.solver.solve(task, budget, previous)


def reach_into_the_model():
    from arckit.llm import training
    from arckit.llm.decoder import Decoder

    step = training._LanguageModelLoop._descend
    one_pass = Decoder._pass

    def faulty_step(self, *arguments):
        try:
            visit("step")
        except FloatingPointError:
            self.weights[0].data.fill_(float("nan"))
        return step(self, *arguments)

    def faulty_pass(*arguments):
        visit("pass")
        return one_pass(*arguments)

    training._LanguageModelLoop._descend = faulty_step
    Decoder._pass = faulty_pass


def pretend_to_have_a_gpu():
    from arckit.llm import backends

    backends.torch = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: True))
    if PLAN["unsloth"] == "real":
        sys.modules["torchao"] = None  # as `choose_backend` has it before unsloth is imported
        runpy.run_path(str(Path(__file__).parents[1] / "unsloth/pretend_t4.py"))


def make_solver(setup):
    PLAN["on_unsloth"] = "unsloth" in PLAN and setup.config.model.backend != "transformers"
    visit("import")
    visit("loading")
    if PLAN.get("fake"):
        return Faulty(FakeSolver())
    if PLAN["on_unsloth"]:
        pretend_to_have_a_gpu()
    reach_into_the_model()
    return Faulty(real_make_solver(setup))


def fsync(descriptor, real=os.fsync):
    if Path(PLAN["folder"], "disk-is-full").exists():
        os.ftruncate(descriptor, 1)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    real(descriptor)


if PLAN and __name__ == "sitecustomize":
    os.fsync = fsync
    if "arckit.run.processes" in sys.orig_argv[-1]:
        from arckit.run import solvers

        real_make_solver, solvers.make_solver = solvers.make_solver, make_solver
