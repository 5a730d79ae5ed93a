"""One method is run on the tasks, from choosing its folder to writing its report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arckit.llm.description import seen_tasks
from arckit.run.budget import Pace
from arckit.run.clock import Clock
from arckit.run.display import displaying
from arckit.run.folder import MANIFEST, OUTPUTS, OnPublish, Reporter, RunFolder, has_work, release
from arckit.run.identity import Identity, Start, choose_folder
from arckit.run.journal import GAVE_UP
from arckit.run.machine import Node, background_environments, worker_environments
from arckit.run.messages import Done, Failed, Message, Pool
from arckit.run.processes import ProcessPool
from arckit.run.reads import ReadLog, absolute
from arckit.run.report import Run, make_report
from arckit.run.schedule import Schedule, deal
from arckit.run.solvers import Method
from arckit.run.supervisor import NoWorker, Supervisor
from arckit.solver import FoundModel, Proposals, Setup, leak_warning
from arckit.support.errors import InputError, RunError, warn
from arckit.support.files import discard
from arckit.support.manifest import claim, holding
from arckit.tasks.task import Task, TaskSet


@dataclass(frozen=True)
class RunOptions:
    """A run has these whatever its method is."""

    tasks: TaskSet
    name: str  # of the tasks, for the default folder
    out: Path | None
    clock: Clock
    seed: int
    workers: int | None
    on_publish: OnPublish | None
    # The rest is for a stage.
    proposals: dict[str, Proposals] = field(default_factory=dict)  # as at its start, by task id
    proposals_for: Callable[[str], Proposals] = lambda task_id: ()  # as at the start of a job
    is_background: bool = False
    on_tick: Callable[[], None] = lambda: None


def run_method(method: Method, options: RunOptions, adapters: Path | None = None) -> Run:
    node = Node.current()
    model = method.find_model(options.tasks)
    identity = Identity(method, model, options.tasks, options.seed, node.count)
    path = choose_folder(options.out, options.name, identity.folder_key, identity.mismatch)
    start = identity.start_in(path)
    if adapters:
        identity.check_adapters(adapters, start.config)

    with holding(path, node.rank):
        if not (path / MANIFEST).exists():
            claim(path / MANIFEST, identity.manifest, OUTPUTS)
        reads = _begin_reads(identity, path)
        folder = RunFolder(path, options.tasks, node, options.on_publish)
        warnings = [
            *model.warnings,
            *start.warnings,
            method.description.unused_warning(method.settings),
        ]
        if adapters:
            warnings.append(folder.take_adapters(adapters, start.config.train.mode == "joint"))
        runner = Runner(method, model, start, options, folder, reads, warn(warnings))
        with finishing(folder, options, runner.report) as run:
            runner.run()
    runner.check_something_worked()
    return run


@dataclass(eq=False)
class Runner:
    """This does one node's part of a run, in a folder that it holds."""

    method: Method
    model: FoundModel
    start: Start
    options: RunOptions
    folder: RunFolder
    reads: ReadLog
    warnings: list[str]

    def __post_init__(self) -> None:
        node = self.folder.node
        self.config = self.start.config
        questions = [task.without_answers() for task in self.options.tasks]
        self.tasks = deal(questions, node.count)[node.rank]
        if self.options.is_background:
            environments = background_environments(self.options.workers)
        else:
            environments = worker_environments(self.options.workers, node, self.config.run.threads)
        self.environments = environments[: len(self.tasks)]

    def run(self) -> None:
        options = self.options
        description = self.method.description
        plan = description.plan(self.config)
        pace = Pace(plan, self.config.run, options.clock, len(self.environments))
        schedule = Schedule(self._shards(), self.folder.results, pace)
        if schedule.is_finished:
            return
        checkpoints = absolute(self.folder.checkpoints)  # on Kaggle a link, which stays one
        setup = Setup(
            self.model.source, self.config, options.seed, checkpoints, proposals=options.proposals
        )
        logs = self.folder.path / "logs"
        with description.serving(setup, logs, options.clock.deadline) as served:
            try:
                self._supervise(served, schedule)
            except NoWorker as error:
                raise RunError(f"{error}; see {logs}") from None

    def report(self) -> dict[str, Any]:
        seen = self.model.seen
        warnings = self.warnings
        seen_by_others = self._seen_by_loaded_models()
        if not set(seen_by_others) <= set(seen):
            seen = [*seen, *seen_by_others]
            warnings = [*warnings, str(leak_warning("pairs", seen_by_others, self.options.tasks))]
        report = make_report(self.folder, self.method.description, self.config, seen, warnings)
        return report | {
            "model": self.method.model if self.model.source else None,  # else random weights
            "preset": self.start.preset,
            "workers": 0 if self.options.workers == 0 else len(self.environments),
        }

    def check_something_worked(self) -> None:
        """Raise if nothing was solved because everything failed, which is no score of zero."""
        folder = self.folder
        lost = [incident for incident in folder.journal.incidents if incident.action == GAVE_UP]
        results = [folder.results[task.id] for task in self.tasks if task.id in folder.results]
        if lost and not any(result.answered or not result.problems for result in results):
            raise RunError(f"no task was solved. {lost[-1]}; see {folder.path / 'logs'}")

    def _supervise(self, setup: Setup, schedule: Schedule) -> None:
        def on_message(worker: int, message: Message) -> None:
            display.hear(worker, message)
            if isinstance(message, Done | Failed):
                self.folder.mark_news()

        def on_tick() -> None:
            self.folder.publish_if_due()
            self.options.on_tick()
            display.refresh()

        supervisor = Supervisor(
            setup,
            self.method.description,
            schedule,
            self._pool(schedule.shards),
            self.folder.journal,
            on_result=self.folder.add,
            on_message=on_message,
            on_tick=on_tick,
            proposals_for=self.options.proposals_for,
        )
        with displaying(supervisor, hidden=self.options.is_background) as display:
            supervisor.run()

    def _shards(self) -> list[list[Task]]:
        """Deal the tasks. A resumed run keeps its first shards, as its adapters belong to them."""
        journal = self.folder.journal
        if not journal.shares:
            shards = deal(self.tasks, len(self.environments))
            journal.shares = [[task.id for task in shard] for shard in shards]
            self.folder.publish()
        by_id = {task.id: task for task in self.tasks}
        return [[by_id[task_id] for task_id in shard] for shard in journal.shares]

    def _pool(self, shards: list[list[Task]]) -> Pool:
        reads = self.reads if self.config.plugins else None  # only the user's code is watched
        if self.options.workers == 0:
            from arckit.run.inline import InlinePool

            threads = int(self.environments[0]["OMP_NUM_THREADS"])
            return InlinePool(shards, threads, self.folder.log(0), reads)
        return ProcessPool(shards, self.environments, self.folder.log, reads)

    def _seen_by_loaded_models(self) -> list[str]:
        """Return the tasks that were seen by the models that the user's code has loaded itself."""
        seen: set[str] = set()
        for model in self.reads.models():
            with suppress(InputError):  # its folder has gone since
                seen.update(seen_tasks(model, self.options.tasks))
        return [name for name in self.options.tasks.ids if name in seen]


@contextmanager
def finishing(folder: RunFolder, options: RunOptions, report: Reporter) -> Iterator[Run]:
    """However the work ends, the run gets its last submission and its report."""
    clock = options.clock
    run = Run(folder.path, options.tasks, folder.results, {})

    def last_report() -> dict[str, Any]:
        time_limit = clock.limit if clock.is_limited else None
        run.report.update(report(), seed=options.seed, time_limit=time_limit)
        return run.report

    is_refused = False
    try:
        yield run
    except InputError:
        is_refused = True
        raise
    finally:
        folder.journal.seconds += clock.now() - clock.started
        folder.close()
        folder.conclude(last_report)
        if is_refused and not has_work(folder.path):  # the corrected command may use the folder
            release(folder.path)


def _begin_reads(identity: Identity, folder: Path) -> ReadLog:
    reads = identity.read_log(folder)
    if not has_work(folder) and identity.nodes == 1:  # nothing depends on what was read so far
        discard(reads.file)
    for path in identity.model.files:
        from arckit.run.watch import Watch

        Watch(reads).note_tree(path)
    return reads
