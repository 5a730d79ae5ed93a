"""Judge a model and a test-time training by the right answer's log-probability on tuning tasks.

python legs/probe.py DATA MODEL OUT.json '{"limit": 640, "train.learning_rate": 0.002}'
python legs/probe.py A.json B.json ...
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

HELD_OUT = """d5d6de2d 3aa6fb7a fcb5c309 1e0a9b12 137eaa0f d037b0a7 4c5c2cf0 7c008303 56ff96f3
72ca375d bc1d5164 810b9b61 0a938d79 82819916 54d82841 be94b721 239be575 a65b410d a416b8f3 7447852a
1f876c06 00d62c1b 8eb1be9a d0f5fe59 1c786137 3428a4f5 91714a58 3345333e ce9e57f2 6d0160f0 77fdfe62
794b24be"""
OWN = {"limit": 640, "pairs": 1, "tokens": 60_000, "cells": [0, 450], "every": 2, "prompt": 1}


def cells(task):
    return np.mean([pair.input.size + pair.output.size for pair in task.train])


def tuning_tasks(data):
    """These are ARC-AGI-2's training tasks in neither ARC-AGI-1 set, and the held-out rules."""
    import arckit

    old = {path.stem for path in Path(data, "arc-agi-1").glob("*/*.json")}
    new = Path(data, "arc-agi-2/training").glob("*.json")
    paths = [path for path in new if path.stem not in old]
    paths += [Path(data, f"arc-agi-1/training/{name}.json") for name in HELD_OUT.split()]
    tasks = [task for path in sorted(paths) for task in arckit.load_tasks(path)]
    return sorted(tasks, key=cells)


def probe(data, folder, out, given):
    import torch

    import arckit

    torch.set_num_threads(1)
    own = OWN | {key: value for key, value in given.items() if key in OWN}
    settings = {key: value for key, value in given.items() if key not in OWN}
    settings |= {"train.known_loss": 0, "train.good_loss": 0}
    model = arckit.load_model(folder, preset="starter", settings=settings)
    base = model.config
    low, high = own["cells"]
    results = {}
    for task in [each for each in tuning_tasks(data) if low < cells(each) <= high][:: own["every"]]:
        began = time.process_time()
        pairs = [*task.train, *task.test]
        lengths = [len(model.format.example([pair]).tokens) + 30 for pair in pairs]
        limit = max(own["limit"], own["pairs"] * max(lengths[: len(task.train)]))
        train = replace(base.train, max_tokens=limit)
        model.sequences = replace(model.sequences, train=train)
        examples = model.sequences.examples([task], range(8), 0)
        typical = np.mean([len(examples.make(index).tokens) for index in range(8)])
        steps = max(round(own["tokens"] / typical / train.step_size), 2)
        model.config = replace(base, train=replace(train, sequences=steps * train.step_size))
        model.reset()
        losses = model.finetune(task)
        trained = time.process_time()
        room = max(int(limit * own["prompt"]), *lengths)
        views = arckit.augment(task, 8, colors="none")
        [scores] = model.score(task, [task.test[0].output], views, max_tokens=room + 60)
        results[task.id] = {
            "scores": scores.round(2).tolist(),
            "losses": [round(loss, 4) for loss in losses],
            "cells": cells(task),
            "seconds": trained - began,
        }
    Path(out).write_text(json.dumps({"given": given, "results": results}))


def compare(paths):
    first = None
    for path in paths:
        results = json.loads(Path(path).read_text())["results"]
        scores = np.array([each["scores"] for each in results.values()])
        merit = np.log(1 - scores.mean(1))
        first = merit if first is None else first
        change = merit - first
        seconds = np.mean([each["seconds"] for each in results.values()])
        print(
            f"{Path(path).stem:24} n {len(merit)} merit {merit.mean():.3f}",
            f"({change.mean():+.3f} ± {change.std() / len(change) ** 0.5:.3f})",
            f"median {np.median(scores.mean(1)):.1f} found {(scores.max(1) > -3).sum()}",
            f"likely {(scores.mean(1) > -3).sum()} seconds {seconds:.1f}",
        )


if __name__ == "__main__":
    if sys.argv[1].endswith(".json"):
        compare(sys.argv[1:])
    else:
        probe(*sys.argv[1:4], json.loads(sys.argv[4]))
