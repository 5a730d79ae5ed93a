"""The fault campaign: seeded runs of `arckit solve` with the starter model, each with a fault.

    python tests/campaign.py [RUNS]

While a run goes on, its submission must be valid at every look, and no result that has been
saved may change or vanish. Faults that lose no information must give the undisturbed answers.
`own_faults.py` adds the faults of a user's own solver and files.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import own_faults
import psutil
from helpers import JOINT, fault_environment, is_gone, read, small_tasks, wait_for, write

from arckit.submission import read_submission

TASKS = small_tasks(6)
SETTINGS = ["train.sequences=8", "train.checkpoint_seconds=0"]
SETTINGS += [f"{key}={value}" for key, value in JOINT.items()]
# Only a freeze has to wait this out. It covers loading too, which is slow on a busy machine.
IMPATIENT = ["run.hang_seconds=60"]
EXACT = ("kill", "freeze", "truncate", "full disk", "kill supervisor")
EXACT += ("quota", "deleted folder", "hang-up", "stopped display")
FAULTS = (*EXACT, "oom in search", "oom in training", "nan", "crash", *own_faults.FAULTS)


class Trial:
    def __init__(self, folder, workers, faults=(), settings=()):
        self.folder, self.out, self.workers = folder, folder / "out", workers
        self.environment = os.environ | fault_environment(folder, faults=faults)
        self.settings, self.saved = [*SETTINGS, *settings], {}
        write(folder / "tasks.json", TASKS.to_json())

    def start(self, **streams):
        options = ["--out", "out", "--workers", str(self.workers), "--set", *self.settings]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "arckit", "solve", "tasks.json", *options],
                cwd=self.folder,
                env=self.environment | {"OMP_NUM_THREADS": "1"},
                **{"stdout": log, "stderr": log} | streams,
            )
        wait_for((self.out / "submission.json").exists)

    def look(self):
        read_submission(self.out / "submission.json", TASKS)
        now = {path: read(path) for path in self.out.glob("candidates/*.json") if self.whole(path)}
        assert all(now.get(path) == result for path, result in self.saved.items()), "result lost"
        self.saved = now
        time.sleep(0.05)

    def whole(self, path):
        return path in self.saved or path.read_bytes().endswith(b"\n")

    def watch(self, until=lambda: False):
        wait_for(lambda: self.look() or until() or self.process.poll() is not None, seconds=600)

    def reach(self, moment):
        """Moments 0 to 2 lie in loading and training, and the later ones between tasks."""
        marks = ["logs/*", "checkpoints/*.safetensors", "checkpoints/*.safetensors"]
        pattern, count = (marks[moment], 1) if moment < 3 else ("candidates/*.json", moment - 2)
        self.watch(lambda: len(list(self.out.glob(pattern))) >= count)

    def children(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children()
        return []

    def finish(self):
        self.watch()
        assert self.process.returncode == 0, (self.folder / "log").read_text()
        self.look()
        answers = {result["task_id"]: result["candidates"] for result in self.saved.values()}
        return read(self.out / "submission.json"), answers


def undisturbed(workers):
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder), workers)
        trial.start()
        return trial.finish()


def disturb(trial, fault, rng):
    trial.reach(rng.randrange(7))
    time.sleep(rng.random() / 5)
    workers = trial.children()
    if fault in ("kill", "freeze") and workers:
        with suppress(psutil.NoSuchProcess):
            rng.choice(workers).send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    elif fault == "full disk":
        (full := trial.folder / "disk-is-full").touch()
        until = time.monotonic() + rng.uniform(1, 6)
        trial.watch(lambda: time.monotonic() > until)
        full.unlink()
        trial.watch()
        trial.start()  # in case the disk was still full when the run ended
    elif fault == "quota":
        with suppress(psutil.NoSuchProcess):
            psutil.Process(trial.process.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        trial.watch()
        is_whole = len(trial.saved) == len(TASKS) and (trial.out / "report.json").exists()
        assert is_whole or trial.process.returncode == 1, "the loss was hidden"
        trial.start()
    elif fault == "deleted folder":
        trial.out.rename(trial.folder / "deleted")
        trial.process.wait()
        if not trial.out.exists():  # it had already ended
            trial.saved = {}
        trial.start()
    elif fault == "hang-up":
        trial.process.send_signal(signal.SIGHUP)
        trial.watch()
        trial.start()
    elif fault in ("kill supervisor", "truncate"):
        if fault == "truncate":
            trial.reach(3)
        trial.process.kill()
        trial.process.wait()
        wait_for(lambda: all(map(is_gone, workers)))
        trial.look()
        if fault == "truncate":
            del trial.saved[path := rng.choice(sorted(trial.saved))]
            os.truncate(path, rng.randrange(path.stat().st_size - 1))
        trial.start()


def run(seed, expected):
    rng, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    if fault in own_faults.FAULTS:
        return f"seed {seed}: {fault}, {own_faults.run(fault, rng)}"
    victim, workers = rng.choice(TASKS.ids), rng.choice(sorted(expected))
    staged = {
        "oom in search": [("pass", "oom", rng.sample(range(1, 12), 3))],
        "oom in training": [("step", "oom", [rng.randint(1, 6)])],
        "nan": [("step", "nan", [rng.randint(1, 6)])],
        "crash": [(victim, "crash", None)],
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = IMPATIENT if fault == "freeze" else ()
        trial = Trial(Path(folder), workers, staged.get(fault, ()), settings)
        keyboard, terminal = os.openpty()
        termios.tcflow(terminal, termios.TCOOFF)  # as Ctrl-S does
        trial.start(**{"stderr": terminal} if fault == "stopped display" else {})
        try:
            if fault in EXACT:
                disturb(trial, fault, rng)
            outcome = trial.finish()
        finally:
            trial.process.kill()
            os.close(keyboard)
            os.close(terminal)
        report = read(trial.out / "report.json")
    causes = [incident["cause"] for incident in report["incidents"]]
    assert report["filler"] == ([victim] if fault == "crash" else []), (seed, report["incidents"])
    assert fault not in EXACT or outcome == expected[workers], (seed, "other answers")
    assert fault != "oom in search" or outcome[0] == expected[workers][0], (seed, "other answers")
    named = {"oom in training": "out of memory", "nan": "nan", "truncate": "unreadable"}
    assert fault not in named or named[fault] in causes, (seed, causes)
    return f"seed {seed}: {fault}, {workers} workers, incidents {causes}"


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 4 * len(FAULTS)
    with ThreadPoolExecutor(2) as pool:
        expected = dict(zip((1, 2), pool.map(undisturbed, (1, 2)), strict=True))
        for line in pool.map(lambda seed: run(seed, expected), range(runs)):
            print(line, flush=True)
    print(f"{runs} runs: valid submissions throughout, no saved result lost")
