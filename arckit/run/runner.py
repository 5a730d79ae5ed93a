"""One method is run on the tasks, from choosing its folder to writing its report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arckit.llm.description import seen_tasks
from arckit.run.budget import Pace
from arckit.run.clock import Clock
from arckit.run.display import displaying
from arckit.run.folder import MANIFEST, OUTPUTS, OnPublish, RunFolder, has_work, release
from arckit.run.identity import Identity, choose_folder
from arckit.run.journal import GAVE_UP
from arckit.run.machine import Node, worker_environments
from arckit.run.messages import Done, Failed, Message, Pool
from arckit.run.processes import ProcessPool
from arckit.run.reads import ReadLog
from arckit.run.report import Run, make_report
from arckit.run.schedule import Schedule, deal
from arckit.run.solvers import Method
from arckit.run.supervisor import NoWorker, Supervisor
from arckit.run.watch import Watch
from arckit.solver import Setup, leak_warning
from arckit.support.errors import InputError, RunError, warn
from arckit.support.files import discard
from arckit.support.manifest import claim, holding
from arckit.tasks.task import Grid, Task, TaskSet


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
    proposals: Mapping[str, Sequence[Sequence[Grid]]] = field(default_factory=dict)


def run_method(method: Method, options: RunOptions, adapters: Path | None = None) -> Run:
    node = Node.current()
    model = method.find_model(options.tasks)
    identity = Identity(method, model, options.tasks, options.seed, node.count)
    path = choose_folder(options.out, options.name, identity.essence, identity.obstacle)
    preset, config, resuming_warning = identity.start_in(path)
    if adapters:
        identity.check_adapters(adapters, config)

    with holding(path, node.rank):
        if not (path / MANIFEST).exists():
            claim(path / MANIFEST, identity.manifest, OUTPUTS)
        reads = _begin_reads(identity, path)
        folder = RunFolder(path, options.tasks, node, options.on_publish)
        warnings = [*model.warnings, resuming_warning]
        warnings.append(method.description.unused_warning(method.settings))
        if adapters:
            warnings.append(folder.take_adapters(adapters, config.train.mode == "joint"))
        warnings = [*warn(warnings)]

        questions = [task.without_answers() for task in options.tasks]
        own_tasks = deal(questions, node.count)[node.rank]
        environments = worker_environments(options.workers, node, config.run.threads)
        environments = environments[: len(own_tasks)]
        pace = Pace(method.description.plan(config), config.run, options.clock, len(environments))
        schedule = Schedule(_shards(folder, own_tasks, len(environments)), folder.results, pace)
        setup = Setup(model.source, config, options.seed, folder.checkpoints.resolve())
        setup = replace(setup, proposals=options.proposals)

        def report() -> dict[str, Any]:
            seen = model.seen
            if not seen:  # the user's code may have loaded a model by itself
                seen = _seen_by_loaded_models(reads, options.tasks)
                warnings.append(leak_warning("pairs", seen, options.tasks))
            entries = {
                "model": method.model if model.source else None,  # an HRM from random weights
                "preset": preset,
                "workers": 0 if options.workers == 0 else len(environments),
            }
            shown = list(filter(None, warnings))
            return make_report(folder, method.description, config, seen, shown) | entries

        with finishing(folder, options, report) as run:
            if not schedule.is_finished:
                watched = reads if config.plugins else None
                pool = _pool(options.workers, schedule.shards, environments, folder, watched)
                _supervise(method, setup, schedule, pool, folder)
    _check_something_worked(folder, own_tasks)
    return run


@contextmanager
def finishing(
    folder: RunFolder, options: RunOptions, report: Callable[[], dict[str, Any]]
) -> Iterator[Run]:
    """However the work ends, the run gets its last submission and its report."""
    clock = options.clock
    run = Run(folder.path, options.tasks, folder.results, {})
    is_refused = False
    try:
        yield run
    except InputError:
        is_refused = True
        raise
    finally:
        folder.journal.seconds += clock.now() - clock.started
        folder.close()
        time_limit = clock.limit if clock.is_limited else None
        run.report.update(report(), seed=options.seed, time_limit=time_limit)
        folder.conclude(run.report)
        if is_refused and not has_work(folder.path):  # the corrected command may use the folder
            release(folder.path)


def _begin_reads(identity: Identity, folder: Path) -> ReadLog:
    reads = identity.read_log(folder)
    if not has_work(folder) and identity.nodes == 1:  # nothing depends on what was read so far
        discard(reads.file)
    for path in identity.model.files:
        Watch(reads).note_tree(path)
    return reads


def _seen_by_loaded_models(reads: ReadLog, tasks: TaskSet) -> list[str]:
    seen: set[str] = set()
    for model in reads.models():
        with suppress(InputError):  # its folder has gone since
            seen.update(seen_tasks(model, tasks))
    return [name for name in tasks.ids if name in seen]


def _shards(folder: RunFolder, tasks: list[Task], workers: int) -> list[list[Task]]:
    """A resumed run keeps its first shards, because its adapters belong to them."""
    journal = folder.journal
    if not journal.shares:
        journal.shares = [[task.id for task in shard] for shard in deal(tasks, workers)]
        folder.publish()
    by_id = {task.id: task for task in tasks}
    return [[by_id[task_id] for task_id in shard] for shard in journal.shares]


def _pool(
    workers: int | None,
    shards: list[list[Task]],
    environments: list[dict[str, str]],
    folder: RunFolder,
    reads: ReadLog | None,
) -> Pool:
    if workers == 0:
        from arckit.run.inline import InlinePool

        threads = int(environments[0]["OMP_NUM_THREADS"])
        return InlinePool(shards, threads, folder.log(0), reads)
    return ProcessPool(shards, environments, folder.log, reads)


def _supervise(
    method: Method, setup: Setup, schedule: Schedule, pool: Pool, folder: RunFolder
) -> None:
    def on_message(worker: int, message: Message) -> None:
        display.hear(worker, message)
        if isinstance(message, Done | Failed):
            folder.mark_news()

    def on_tick() -> None:
        folder.publish_if_due()
        display.refresh()

    logs = folder.path / "logs"
    with method.description.serving(setup, logs, schedule.clock.deadline) as served:
        supervisor = Supervisor(
            served,
            method.description,
            schedule,
            pool,
            folder.journal,
            folder.add,
            on_message,
            on_tick,
        )
        try:
            with displaying(supervisor) as display:
                supervisor.run()
        except NoWorker as error:
            raise RunError(f"{error}; see {logs}") from None


def _check_something_worked(folder: RunFolder, tasks: list[Task]) -> None:
    """A run that solved nothing because everything failed must not pass for a score of zero."""
    lost = [incident for incident in folder.journal.incidents if incident.action == GAVE_UP]
    results = [folder.results[task.id] for task in tasks if task.id in folder.results]
    if lost and not any(result.answered or not result.problems for result in results):
        raise RunError(f"no task was solved. {lost[-1]}; see {folder.path / 'logs'}")
