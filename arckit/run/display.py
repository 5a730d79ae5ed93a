"""The live line of a run: tasks attempted, time left, and what each worker is doing."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from arckit.progress import progress_bar
from arckit.run.process import Process
from arckit.run.schedule import Schedule
from arckit.tasks.task import Task

_LAYOUT = "{desc} {n}/{total} |{bar:12}| {elapsed}{postfix}"
_REFRESH_SECONDS = 0.2


@contextmanager
def display(
    shares: Sequence[Sequence[Task]], schedule: Schedule, workers: Mapping[int, Process]
) -> Iterator[Callable[[], None]]:
    ids = [task.id for share in shares for task in share]
    shown_at = 0.0

    def attempted() -> int:
        return sum(task_id in schedule.results for task_id in ids)

    def refresh() -> None:
        nonlocal shown_at
        # In a log, a model that fails to load should leave its one line and nothing else.
        visible = shown_at or sys.stderr.isatty() or any(w.ready for w in workers.values())
        if visible and time.monotonic() >= shown_at + _REFRESH_SECONDS:
            shown_at = time.monotonic()
            notes = ["idle" if w.idle else w.beat.note for _, w in sorted(workers.items())]
            show(attempted(), " | ".join([time_left(schedule, workers), *notes]))

    with progress_bar("tasks", len(ids), "task", _LAYOUT) as show:
        yield refresh
        show(attempted(), "done")


def time_left(schedule: Schedule, workers: Mapping[int, Process]) -> str:
    pace = schedule.pace
    if pace.limited:
        return f"at most {tqdm.format_interval(pace.clock.left)} left"
    training = max(map(_training_left, workers.values()), default=0)
    if (searching := pace.seconds_for(schedule.waiting_size)) is not None:
        return f"about {tqdm.format_interval(training + searching)} left"
    return f"over {tqdm.format_interval(training)} left" if training else "measuring speed"


def _training_left(worker: Process) -> float:
    if worker.job and worker.job.task is None and (done := worker.beat.share):
        return (time.monotonic() - worker.job_at) * (1 - done) / done
    return 0
