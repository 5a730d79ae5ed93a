"""Compare the time that pre-training takes to reach a loss with that of a release's checkout.

Run it in the root of a clone, as `python -m benchmarks.pretraining CHECKOUT`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from arckit import Arc2D, InputError, RunError
from arckit.support.files import PathLike, read_json
from arckit.support.settings import Settings
from arckit.support.table import Table
from benchmarks.release import CLONE, importing

_SHARED_RECIPE = "starter-rows"  # every release has it, with the same shape and optimizer
_OUR_RECIPE = "starter-small"
_SHARES = (1 / 4, 1 / 3, 1 / 2, 3 / 4, 1)  # of the release's sequences
# All trainings get the same data, validation tasks and schedule.
_SETTINGS = {
    "mix.re_arc.sequences": 0,
    "mix.re_arc.held_out": 0,
    "mix.training.sequences": 0,
    "mix.arc1d": 0,
    "mix.arc2d": 1,
    "arc2d.families": ",".join(Arc2D.families),
    "arc2d.sides": "5,6,7,8,9,10",
    "data.pairs": 6,
    "data.max_cells": 144,
    "format.pre_prompt": "",
    "train.max_tokens": 768,
    "train.schedule": "linear",
    "train.warmup": 0.02,
    "validation.times": 1,
}


class Outcome(NamedTuple):
    seconds: float
    loss: float  # on the validation tasks


def compare_pretraining(
    release: PathLike, sequences: int = 4096, settings: Settings | None = None
) -> Table:
    """Train the release, and then this copy until it reaches that loss, each on one core.

    This copy trains first with the release's recipe, and then with the starter's on more and more
    sequences. The seconds leave out what a training of a single sequence takes to start and end.
    """
    settings = {**_SETTINGS, **(settings or {})}
    rows: list[dict[str, object]] = []

    def measure(copy: Path, recipe: str, count: int) -> Outcome:
        overhead = _pretrain(copy, recipe, 1, settings).seconds
        seconds, loss = _pretrain(copy, recipe, count, settings)
        name = "ours" if copy == CLONE else "the release"
        outcome = Outcome(seconds - overhead, loss)
        rows.append({"copy": name, "recipe": recipe, "sequences": count, **outcome._asdict()})
        return outcome

    theirs = measure(Path(release), _SHARED_RECIPE, sequences)
    outcomes = [theirs, measure(CLONE, _SHARED_RECIPE, sequences)]
    for share in _SHARES:
        outcomes.append(measure(CLONE, _OUR_RECIPE, round(share * sequences)))
        if outcomes[-1].loss <= theirs.loss:
            break
    ratios = [outcome.seconds / theirs.seconds for outcome in outcomes]
    return Table([row | {"ratio": ratio} for row, ratio in zip(rows, ratios, strict=True)])


def _pretrain(copy: Path, recipe: str, sequences: int, settings: Settings) -> Outcome:
    environment = os.environ | importing(copy) | {"OMP_NUM_THREADS": "1"}
    options = [f"{key}={value}" for key, value in {**settings, "sequences": sequences}.items()]
    with TemporaryDirectory() as out:
        arguments = ["pretrain", out, "--recipe", recipe, "--set", *options]
        start = perf_counter()
        if subprocess.call([sys.executable, "-m", "arckit", *arguments], env=environment):
            raise RunError(f"{copy}: its pre-training has failed; the error is shown above")
        seconds = perf_counter() - start
        return Outcome(seconds, read_json(Path(out, "checks.json"))["checks"][-1]["loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", metavar="CHECKOUT")
    parser.add_argument("--sequences", type=int, default=4096, help="default: 4096")
    parser.add_argument("--settings", type=json.loads, help="a JSON object with dotted keys")
    options = parser.parse_args()
    try:
        print(compare_pretraining(options.release, options.sequences, options.settings))
    except (InputError, RunError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
