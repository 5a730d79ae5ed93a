"""`solve` takes tasks, and gives a run folder with `submission.json`."""

import os
import time
from pathlib import Path

from arckit.run.clock import Clock, parse_duration
from arckit.run.folder import OnPublish
from arckit.run.machine import Node
from arckit.run.report import Run
from arckit.run.runner import RunOptions, run_method
from arckit.run.solvers import choose_method
from arckit.run.stages import StageSource, read_stages
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.settings import Settings, as_whole
from arckit.tasks.load import TaskSource, as_tasks


def solve(
    tasks: TaskSource,
    *,
    solutions: PathLike | None = None,
    model: PathLike = "starter",
    preset: str | None = None,
    settings: Settings | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    time_limit: str | float | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip_faulty: bool = False,
    started: float | None = None,
    on_publish: OnPublish | None = None,
    adapters: PathLike | None = None,
    stages: StageSource | None = None,
) -> Run:
    """Solve a set of tasks, or resume doing so.

    Args:
        tasks: A path, the name of a dataset, or tasks.
        solutions: Kaggle's file of test outputs, for a score.
        model: `starter`, a model folder, or a name on the Hugging Face Hub.
        preset: By default it is the one that suits the model.
        settings: Changes to the preset, by dotted key.
        out: The run's folder. By default it is named after the job, under `runs/`.
        workers: By default each GPU has one, or else every `run.threads` cores. With 0 the work is
            done in this process.
        time_limit: Seconds, or text such as `11h30m`.
        limit: Solve only the first so many tasks.
        seed: For the training and the augmentations.
        skip_faulty: Leave out the tasks that cannot be read.
        started: The `time.time()` from which the time limit counts. By default it is now.
        on_publish: It gets the results by task id each time that the submission is written.
        adapters: The folder of a run that was trained alike, whose training this one takes over.
        stages: A list of solvers to run one after another, or a JSON file with such a list.
    """
    is_path = isinstance(tasks, str | os.PathLike)
    options = RunOptions(
        clock=Clock(time.time() if started is None else started, parse_duration(time_limit)),
        workers=as_whole("workers", workers, minimum=0),
        seed=as_whole("seed", seed, minimum=0),
        tasks=as_tasks(tasks, solutions, skip_faulty)[: as_whole("limit", limit)],
        name=Path(str(tasks)).resolve().stem if is_path else "tasks",
        out=None if out is None else Path(out).expanduser(),
        on_publish=on_publish,
    )
    if stages is None:
        method = choose_method(model, preset, settings)
        return run_method(method, options, Path(adapters).expanduser() if adapters else None)
    if adapters or Node.current().count > 1:
        raise InputError("stages: they work neither with adapters nor on several machines")
    from arckit.run.staged import run_stages

    return run_stages(read_stages(stages, preset, model, settings), options)
