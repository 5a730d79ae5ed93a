"""On Kaggle, `Kernel` finds the inputs and solves with what is attached.

The commit run is a short trial that fails loudly, an evaluation is a whole run on answered tasks,
and the rerun never raises an error.
"""

import os
import shutil
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from arckit.candidates import Result
from arckit.kaggle.adapters import removing_adapters
from arckit.kaggle.challenges import blank_tasks, read_challenges
from arckit.kaggle.inputs import PUBLIC_FILE, ROOT_VARIABLE, find_input, kaggle_root
from arckit.kaggle.options import SolveOptions
from arckit.kaggle.trial import commit_run
from arckit.kaggle.wheels import WHEEL_LIST, install_wheelhouse
from arckit.llm.model_files import ADAPTER_CONFIG, BASE
from arckit.presets import dotted
from arckit.run.report import Run
from arckit.run.solvers import describe_solver
from arckit.run.stages import read_stages
from arckit.submission import make_submission, parse_submission
from arckit.support.errors import InputError, OtherJob, warn
from arckit.support.files import PathLike, read_json, write_json
from arckit.tasks.load import load_tasks
from arckit.tasks.task import Task, TaskSet

RERUN_VARIABLE = "KAGGLE_IS_COMPETITION_RERUN"
TEST_FILE = "arc-agi_test_challenges.json"
SAMPLE_FILE = "sample_submission.json"
TASKS = "tasks.json"  # in the run folder
PUBLIC_HASHES = Path(__file__).parents[1] / "llm" / "public"


@dataclass(frozen=True)
class Kernel:
    competition: str
    wheels: str | None = None  # the kernel whose output is the wheelhouse
    evaluate: int | bool | None = None  # score so many tasks, or all
    _results: dict[str, Result] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_rerun(self) -> bool:
        return os.environ.get(RERUN_VARIABLE, "").lower() not in ("", "0", "false")

    @property
    def submission(self) -> Path:
        return kaggle_root() / "working" / "submission.json"

    def solve(self, tasks: PathLike | None = None, **options: Any) -> Run | None:
        """Solve with the options of `arckit.solve`, where `model` may name an attached model."""
        out = Path(options.pop("out", None) or self.submission.with_name("run"))
        given = SolveOptions(out, **options)
        if not self.is_rerun and (self.evaluate or given.solutions):
            return self._evaluation(tasks, given)

        run = None
        with self._forgiving():
            path = Path(tasks or find_input(TEST_FILE, self.competition))
            all_tasks, sound_tasks = self._start(path)
            publish = partial(self._publish, all_tasks)
            prepared = replace(self._prepare(given), on_publish=publish)
            with removing_adapters():
                if self.is_rerun:
                    run = self._rerun(sound_tasks, prepared)
                else:
                    public = path.with_name(PUBLIC_FILE)
                    public_tasks = read_challenges(public) if public.exists() else None
                    run = commit_run(sound_tasks, public_tasks, prepared)
                    _save_tasks(run)
                # This comes last, so that the file that is scored is the file that was checked.
                publish(run.results)
                parse_submission(read_json(self.submission), self.submission, all_tasks)
        return run

    def _start(self, path: Path) -> tuple[list[Task], TaskSet]:
        """Leave a valid submission before anything else. Return all tasks, and the sound ones."""
        sample = path.with_name(SAMPLE_FILE)
        if sample.exists():
            shutil.copyfile(sample, self.submission)  # We may be unable to read the tasks.
        blanks = blank_tasks(path, sample) if path.name == TEST_FILE else []
        if blanks:
            self._publish(blanks, {})
            sound = read_challenges(path)
        else:
            sound = load_tasks(path, skip_faulty=True)
        warn(f"this task gets filler: {fault}" for fault in sound.faults)

        by_id = {task.id: task for task in sound}
        tasks = [by_id.get(task.id, task) for task in blanks or sound]
        self._publish(tasks, {})
        return tasks, sound

    def _prepare(self, options: SolveOptions) -> SolveOptions:
        """Install the wheels, and find each stage's model."""
        if self.wheels:
            with self._forgiving():  # The image's own packages may do.
                without_version = "/".join(self.wheels.split("/")[:2])
                install_wheelhouse(find_input(WHEEL_LIST, without_version))
        options = replace(options, solutions=None)
        if not options.stages:
            return _with_attached_model(options)

        stages = []
        for stage in read_stages(options.stages, options.preset, options.model, options.settings):
            with self._forgiving():  # The other stages may do.
                found = _with_attached_model(options.for_stage(stage))
                stages.append(asdict(stage) | {"model": found.model, "settings": found.settings})
        return replace(options, stages=stages, model="", preset=None, settings=None)

    def _evaluation(self, tasks: PathLike | None, options: SolveOptions) -> Run:
        """Score the tasks. This leaves no submission that could be submitted by mistake."""
        if not PUBLIC_HASHES.exists():
            cause = "this kernel cannot tell which tasks the model has seen"
            raise InputError(f"evaluate: {cause}; use `arckit kaggle push --evaluate`")
        from arckit.kaggle.evaluation import tasks_to_score

        limit = None if self.evaluate is True else self.evaluate or None
        chosen = tasks_to_score(self.competition, tasks, options.solutions, limit)
        with removing_adapters():
            run = _resume_or_restart(chosen, self._prepare(options))
        _save_tasks(run)
        return run

    def _rerun(self, tasks: TaskSet, options: SolveOptions) -> Run:
        for _ in range(2):  # The second try resumes, with its adapters.
            with self._forgiving():
                return _resume_or_restart(tasks, options)

        answered = {task_id for task_id, result in self._results.items() if result.answered}
        if not options.stages and not describe_solver(options.config).needs_training:
            options = options.with_settings({"train.enabled": False})
        last_try = replace(options, out=options.out / "last-try")
        return last_try.solve([task for task in tasks if task.id not in answered])

    def _publish(self, tasks: Sequence[Task], results: Mapping[str, Result]) -> None:
        self._results.update(results)  # A later try adds to what the earlier ones found.
        make_submission(tasks, self._results).save(self.submission)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """An exception would void the rerun's submission, however good the file is."""
        try:
            yield
        except Exception:
            if not self.is_rerun:
                raise
            traceback.print_exc()


def _with_attached_model(options: SolveOptions) -> SolveOptions:
    """Fill in the model's folder, and the settings that only Kaggle allows."""
    solver = describe_solver(options.config)
    model = str(options.model)
    is_at_hand = not solver.needs_model and (model in ("", "starter") or Path(model).exists())
    has_marker = any(Path(model, name).exists() for name in (solver.marker, ADAPTER_CONFIG))
    if not is_at_hand and not has_marker:
        found = find_input(solver.marker, model)
        folder = found.parent if solver.marker else found
        is_beneath_adapter = folder.name == BASE and folder.with_name(ADAPTER_CONFIG).exists()
        model = str(folder.parent if is_beneath_adapter else folder)
    print(f"Model: {model or 'none'}")

    is_rehearsal = ROOT_VARIABLE in os.environ
    added = {} if is_rehearsal else solver.on_kaggle()
    return replace(options, model=model, settings=added | dotted(options.settings))


def _resume_or_restart(tasks: TaskSet, options: SolveOptions) -> Run:
    """The same job resumes. After a change in Kaggle's editor, the earlier run makes room."""
    try:
        return options.solve(tasks)
    except OtherJob:
        options.set_aside_earlier_run()
        return options.solve(tasks)


def _save_tasks(run: Run) -> None:
    if not os.path.lexists(run.folder / TASKS):  # It may be the user's file, even the input.
        write_json(run.folder / TASKS, run.tasks.to_json())
