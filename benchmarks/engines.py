"""The measurements of `notebooks/benchmark`: search, scoring, passes, loading and objects."""

import ctypes
import gc
import json
import platform
import tracemalloc
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import numpy as np
import psutil
import torch
import transformers

from arckit.candidates import Cost, Result
from arckit.config import ModelConfig, ProgramsConfig
from arckit.llm.decoder import Decoder
from arckit.llm.model import Model
from arckit.llm.solver import LanguageModelSolver
from arckit.llm.transformer import Transformer
from arckit.neural.devices import best_device, compute_dtype
from arckit.presets import configure
from arckit.programs.prompts import find_program
from arckit.programs.sandbox import Session
from arckit.prompting.objects import ABSTRACTIONS, find_objects
from arckit.search.kv_cache import Span
from arckit.solver import Setup
from arckit.submission import make_submission, score_submission
from arckit.support.files import PathLike, write_json
from arckit.support.settings import Settings
from arckit.support.table import Table
from arckit.tasks.load import load_tasks
from arckit.tasks.task import COLORS, COMPETITION_SIDE, Task, TaskSet
from benchmarks.dry_run import SHAPES
from benchmarks.yardsticks import floor, generate, seconds

SHORTCUTS = ("score.on_search_views=true", "search.agreement=4", "score.drop_hopeless=true")


def workloads(folder: PathLike, counts: Mapping[str, int]) -> dict[str, Sequence[Task]]:
    """So many tasks from each of the named sets in `folder`."""
    return {name: _spread(load_tasks(Path(folder, name)), n) for name, n in counts.items() if n}


def compare_engines(model: Model, tasks: Sequence[Task], settings: Settings) -> Table:
    """The methods take turns on each task, so that a change in the machine's load hits all."""
    batched = _solver(model, settings)
    reference = _solver(model, {**settings, "search.engine": "reference"})
    limit = configure(settings=settings).search.max_tokens
    results: dict[str, list[Result]] = defaultdict(list)

    def engine(name: str, solve: Callable[[Task], Result], task: Task) -> Cost:
        results[name].append(solve(task))
        return results[name][-1].cost

    methods: dict[str, Callable[[Task], Cost]] = {
        "batched": partial(engine, "batched", batched),
        "reference": partial(engine, "reference", reference),
        "generate": lambda task: generate(model, task, results["batched"][-1], limit),
        "floor": lambda task: floor(model, task, results["batched"][-1], limit),
    }
    [median] = _spread(tasks, 1)
    peaks = {name: peak_mib(partial(method, median)) for name, method in methods.items()}
    results.clear()  # that was the warm-up too
    costs = {name: Cost() for name in methods}
    for task in tasks:
        for name, method in methods.items():
            costs[name] += method(task)

    table = Table({"method": m, **_figures(costs[m]), "peak MiB": peaks[m]} for m in methods)
    gaps = list(map(_score_gap, results["batched"], results["reference"]))
    same = [gap for gap in gaps if gap is not None]
    table[0]["same as reference"] = f"{len(same)} of {len(gaps)}, to {max(same, default=0):.0e}"
    return table


def compare_shortcuts(model: Model, tasks: Sequence[Task], settings: Settings) -> Table:
    settings = {"score.on_search_views": False, **settings}
    options: Settings = {"none": {}} | {text: dict([text.split("=")]) for text in SHORTCUTS}
    solvers = {name: _solver(model, {**settings, **more}) for name, more in options.items()}
    results = {(task.id, name): solve(task) for task in tasks for name, solve in solvers.items()}
    table = Table()
    for name in solvers:
        own = {task.id: results[task.id, name] for task in tasks}
        table.append({"option": name, **_figures(sum((r.cost for r in own.values()), Cost()))})
        if all(task.has_answers for task in tasks):
            for label, attempts in (("% solved", 2), ("% at first attempt", 1)):
                score = score_submission(make_submission(tasks, own), tasks, attempts)
                table[-1][label] = 100 * score
    return table


def measure_scaling(model: Model, sets: Sequence[Sequence[Task]], settings: Settings) -> Table:
    solve, table = _solver(model, settings), Table()
    for tasks in sets:
        costs: deque[Cost] = deque()
        peak = peak_mib(partial(costs.extend, (solve(task).cost for task in tasks)))
        table.append({"tasks": len(tasks), **_figures(sum(costs, Cost())), "peak MiB": peak})
    return table


def _spread(tasks: Sequence[Task], count: int) -> list[Task]:
    """Evenly spaced by size."""
    ordered, count = sorted(tasks, key=lambda task: task.size), min(count, len(tasks))
    return [ordered[(2 * index + 1) * len(ordered) // (2 * count)] for index in range(count)]


def _solver(model: Model, settings: Settings) -> Callable[[Task], Result]:
    setup = Setup("", configure(settings={**settings, "train.enabled": False}))
    solver = LanguageModelSolver(setup, Model(model.transformer, setup))
    return lambda task: solver.solve(task.without_answers())


def _figures(cost: Cost) -> dict[str, object]:
    return {"seconds": cost.search + cost.score, "calls": cost.model_calls, "tokens": cost.tokens}


def _score_gap(ours: Result, theirs: Result) -> float | None:
    """The largest difference in log-probability; None if candidates or attempts differ."""

    def evidence(result: Result) -> dict[tuple[object, ...], float]:
        return {
            (test, min(place, 2), str(candidate.grid.tolist()), kind, view): log_prob
            for test, rivals in enumerate(result.candidates)
            for place, candidate in enumerate(rivals)
            for kind, table in enumerate((candidate.found, candidate.scores))
            for view, log_prob in table.items()
        }

    a, b = evidence(ours), evidence(theirs)
    return max((abs(a[key] - b[key]) for key in a), default=0) if a.keys() == b.keys() else None


def measure_passes(name: str, batches: list[int], drafts: list[int], context: int = 1024) -> Table:
    """Milliseconds, the best of three. `8b` is a random model of Minitron's shape in 16 bits."""
    decoder = Decoder(_network(name, dtype := compute_dtype(ModelConfig())), dtype)
    cache, table = decoder.new_cache(max(batches), context + max(drafts)), Table()
    for rows in batches:
        table.append({"rows": rows})
        for draft in drafts:
            path = np.arange(context + draft)
            span = Span(0, [0] * draft, path[context:].tolist(), path, draft)
            spans = [span._replace(row=row) for row in range(rows)]
            best = min(seconds(decoder.run, cache, spans, rows * draft) for _ in range(3))
            table[-1][f"{draft} a row"] = 1000 * best
    return table


def _network(name: str, dtype: torch.dtype) -> Any:
    if name != "8b":
        return Transformer.load(name).network
    config = transformers.AutoConfig.for_model(**SHAPES["8b"])
    with best_device():
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def describe_hardware() -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
    return f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def peak_mib(work: Callable[[], object]) -> float:
    """How far `work` raises the GPU's allocation, or else the process's resident memory."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20

    with suppress(OSError, AttributeError):  # what glibc kept from earlier work would hide ours
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    (watcher := Thread(target=watch, daemon=True)).start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return (max(peak, process.memory_info().rss) - before) / 2**20


def time_loading(tasks: Sequence[Task], times: Sequence[int] = (1, 10)) -> Table:
    """A folder with a file for each task, and folders with several copies of each."""
    table = Table()
    for copies in times:
        with TemporaryDirectory() as folder:
            for number, task in enumerate([*tasks] * copies):
                write_json(Path(folder, f"{number}.json"), task.to_json())
            best = min(seconds(load_tasks, folder) for _ in range(3))
            tracemalloc.start()
            count, (_, peak) = len(load_tasks(folder)), tracemalloc.get_traced_memory()
            tracemalloc.stop()
        table.append({"Tasks": count, "Seconds": best, "Peak MiB": peak / 2**20})
    return table


def time_objects(tasks: Sequence[Task], most: int = 50) -> Table:
    """Median milliseconds, on the full-size grids of `tasks` and on noise, the hardest case."""
    shape = (COMPETITION_SIDE, COMPETITION_SIDE)
    real = [grid for task in tasks for grid in task.visible_grids if grid.shape == shape]
    noise = list(np.random.default_rng(0).integers(COLORS, size=(most, *shape), dtype=np.int8))
    return Table(
        {"Grids": f"{name}, {len(grids)}"}
        | {a: 1000 * median(seconds(find_objects, g, a) for g in grids) for a in ABSTRACTIONS}
        for name, grids in (("tasks' grids", real[:most]), ("noise", noise))
        if grids
    )


def time_programs(tasks: Sequence[Task], replies: PathLike | None = None) -> Table:
    """Checks, each in a new sandbox. `replies` is a file of real ones, a line for each task."""
    plain = "import numpy as np\ndef transform(grid):\n    return np.rot90(grid).tolist()"
    work = [(task, plain) for task in tasks[:20]]
    if replies:
        lines, by_id = map(json.loads, Path(replies).read_text().splitlines()), TaskSet(tasks)
        work = [
            (by_id[x["task"]], find_program(r["reply"]) or "") for x in lines for r in x["replies"]
        ]

    def check(task: Task, code: str) -> None:
        with Session(ProgramsConfig()) as session:
            session.run(code, [pair.input for pair in task.train + task.test])

    return Table(
        [{"programs": len(work), "median seconds": median(seconds(check, *x) for x in work)}]
    )
