"""The progress bar of a run shows what each worker is doing, and how long the rest may take."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from arckit.run.messages import Beat, Job, Message
from arckit.run.supervisor import Supervisor
from arckit.support.progress import on_terminal, progress_bar

_LAYOUT = "{desc} {n}/{total} |{bar:12}| {elapsed}{postfix}"
_REFRESH_SECONDS = 0.2


@dataclass
class Activity:
    """A worker has said this much of its job."""

    job: Job | None
    began: float
    note: str
    first: tuple[float, float] | None = None  # the time and the progress of its training
    latest: tuple[float, float] | None = None

    def hear(self, beat: Beat, now: float) -> None:
        self.note = beat.note
        self.latest = (now, beat.progress) if beat.progress else None
        self.first = self.first or self.latest

    def training_seconds(self) -> tuple[float, float] | None:
        """Return the seconds to go and those in all.

        Only the time between two beats gives the speed: a job prepares first, or resumes half-way.
        """
        if not self.first or not self.latest or self.latest[1] <= self.first[1]:
            return None
        first_time, first_progress = self.first
        time, progress = self.latest
        whole = (time - first_time) / (progress - first_progress)
        return (1 - progress) * whole, whole


class Display:
    def __init__(self, supervisor: Supervisor, show: Callable[[int, str], None]) -> None:
        self._workers = supervisor.workers
        self._schedule = supervisor.schedule
        self._clock = supervisor.clock
        self._show = show
        self._activities: dict[int, Activity] = {}
        self._shown_at = 0.0

    def hear(self, worker: int, message: Message) -> None:
        if isinstance(message, Beat):
            self._activity(worker).hear(message, self._clock.now())
            self.refresh()

    def refresh(self) -> None:
        # In a log, a model that fails to load should leave its one line and nothing else.
        has_loaded = any(worker.load_seconds is not None for worker in self._workers.values())
        is_visible = self._shown_at or has_loaded or on_terminal()
        if is_visible and self._clock.now() >= self._shown_at + _REFRESH_SECONDS:
            self._shown_at = self._clock.now()
            notes = map(self._note, sorted(self._workers))
            self.show(" | ".join([self.time_left(), *notes]))

    def show(self, note: str) -> None:
        tasks = (task for shard in self._schedule.shards for task in shard)
        self._show(sum(task.id in self._schedule.results for task in tasks), note)

    def time_left(self) -> str:
        if self._clock.is_limited:
            return f"at most {tqdm.format_interval(self._clock.left)} left"
        pace = self._schedule.pace
        running = 0.0
        # Neither these nor the tasks so far tell the pace alone: training may be skipped or short.
        under_way = []
        for activity in map(self._activity, self._workers):
            task = activity.job and activity.job.task
            training = activity.training_seconds()
            if training:
                running = max(running, training[0])
            if task and training:
                under_way.append((training[1], pace.plan.search_cost(task)))
            elif task:
                usual = (pace.estimate(pace.plan.search_cost(task)) or 0) * pace.workers
                running = max(running, activity.began + usual - self._clock.now())
        waiting = pace.estimate(self._schedule.waiting_cost, under_way)
        if waiting is not None:
            return f"about {tqdm.format_interval(math.ceil(max(running + waiting, 1)))} left"
        return f"over {tqdm.format_interval(running)} left" if running >= 1 else "measuring speed"

    def _note(self, worker: int) -> str:
        return "idle" if self._workers[worker].is_idle else self._activity(worker).note

    def _activity(self, worker: int) -> Activity:
        job = self._workers[worker].job
        if worker not in self._activities or self._activities[worker].job is not job:
            note = "starting" if job else "loading"
            self._activities[worker] = Activity(job, self._clock.now(), note)
        return self._activities[worker]


@contextmanager
def displaying(supervisor: Supervisor, hidden: bool = False) -> Iterator[Display]:
    total = sum(map(len, supervisor.schedule.shards))
    with progress_bar("tasks", total, "task", _LAYOUT, hidden=hidden) as show:
        display = Display(supervisor, show)
        yield display
        display.show("done")
