"""Stages run one after another or in the background, under one time limit and with one submission.

Each stage is a run of its own, in `stages/N`. The folder above holds their merged results.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

from arckit.candidates import Result
from arckit.run.background import Background
from arckit.run.clock import Clock
from arckit.run.folder import (
    MANIFEST,
    OUTPUTS,
    SUBMISSION,
    RunFolder,
    has_results,
    read_results,
    release,
    result_path,
)
from arckit.run.identity import choose_folder
from arckit.run.journal import GAVE_UP, Incident
from arckit.run.machine import Node
from arckit.run.merging import merge_results
from arckit.run.report import Run, make_report, report_beside
from arckit.run.runner import RunOptions, finishing, run_method
from arckit.run.staged_job import StagedJob, progress_file, read_progress, stage_folder
from arckit.run.stages import Stage, time_share
from arckit.solver import Proposals
from arckit.submission import make_submission, score_submission
from arckit.support.errors import InputError, OtherJob, RunError, one_line, warn
from arckit.support.manifest import claim, differences, holding, refuse_to_overwrite
from arckit.tasks.task import Task, TaskSet

_PROPOSALS = 4  # of the answers so far to each test input are offered to the next stage


def run_stages(stages: list[Stage], options: RunOptions) -> Run:
    job = StagedJob(stages, options)
    path = choose_folder(options.out, options.name, [job.manifest, job.folder_keys], job.mismatch)
    for folder in map(partial(stage_folder, path), range(len(stages))):
        if not (folder / MANIFEST).exists():
            refuse_to_overwrite(folder, OUTPUTS)
    with holding(path):
        claim(path / MANIFEST, job.manifest, OUTPUTS)
        staged = StagedRun(job, RunFolder(path, options.tasks, Node(), options.on_publish))
        with finishing(staged.folder, options, staged.report) as run:
            staged.run()
    if staged.progress.failures and not run.report["tasks_answered"]:
        index, failure = min(staged.progress.failures.items())
        raise RunError(f"no task was solved. Stage {index + 1}: {failure}")
    return run


class StagedRun:
    def __init__(self, job: StagedJob, folder: RunFolder) -> None:
        self.job = job
        self.folder = folder
        self.tasks = folder.tasks
        self._lock = RLock()  # over the results, the progress and the folder
        self._beside = self._stages_beside()
        self._background = Background({n: partial(self._run_beside, n) for n in self._beside})
        self.progress = read_progress(folder.path)
        self._reset_changed_stages()
        self.results = [read_results(self._path(n), self.tasks) for n in range(len(job.stages))]
        self._publish(self.tasks.ids)

    def run(self) -> None:
        stages = self.job.stages
        with self._background.running():
            for index, stage in enumerate(stages):
                if stage.background and index not in self._beside:
                    self._run_stage(index, stage.time or 1 / len(stages))
            for index in range(self.progress.next, len(stages)):
                if self._seconds_left() <= 0:
                    break
                if not stages[index].background:
                    self._run_stage(index, time_share(stages, index))
                self.progress.next = (index + 1) % len(stages)
                self._publish()

    def report(self) -> dict[str, Any]:
        """Give each stage's time and what it added, and all that the stages' reports warn of."""
        reports = [report_beside(self._path(n) / SUBMISSION) for n in range(len(self.job.stages))]
        seen = [name for report in reports for name in report.get("seen", [])]
        first = self.job.identities[0].method
        whole = make_report(self.folder, first.description, first.config, seen, [])
        whole["preset"] = reports[0].get("preset", first.preset)  # like the settings, the first's
        whole["stages"] = []
        whole["warnings"] = []
        for index, report in enumerate(reports):
            name = f"stage {index + 1}"
            whole["stages"].append(self._summary(index, report))
            whole["warnings"] += [f"{name}: {warning}" for warning in report.get("warnings", [])]
            if index in self.progress.failures:
                failure = Incident(name, "failed", self.progress.failures[index], GAVE_UP)
                whole["incidents"].append(asdict(failure))
            for incident in report.get("incidents", []):
                whole["incidents"].append(incident | {"subject": f"{name}, {incident['subject']}"})
            whole["training"] += report.get("training", [])
            whole["measurements"] += report.get("measurements", [])
        return whole

    def _stages_beside(self) -> list[int]:
        """Work in this process leaves no room beside it, so the background stages then go first."""
        stages = self.job.stages
        if any(self.job.workers_of(stage) == 0 for stage in stages):
            return []
        return [index for index, stage in enumerate(stages) if stage.background]

    def _seconds_left(self) -> float:
        """A stage keeps a margin of its own, so ours need only cover the last merge."""
        clock = self.job.options.clock
        return clock.started + clock.limit - clock.margin / 3 - clock.now()

    def _reset_changed_stages(self) -> None:
        progress = self.progress
        count = len(self.job.stages)
        changed = [index for index in range(count) if self._has_changed(index)]
        for index in [*changed, *range(count, len(progress.identities))]:
            release(self._path(index))
            progress.chosen.pop(index, None)
            progress.failures.pop(index, None)
        if changed or count != len(progress.identities):
            # The stages before it keep their results, and need no more of the time.
            progress.next = next((n for n in range(count) if not self._is_done(n)), 0)
        progress.identities = self.job.folder_keys

    def _has_changed(self, index: int) -> bool:
        if has_results(self._path(index)):
            return False  # or the folder would have been refused
        if index >= len(self.progress.identities):
            return True
        if (self._path(index) / MANIFEST).exists():
            return bool(self.job.change_of_stage(index, self.folder.path, self.progress))
        return bool(differences(self.progress.identities[index], self.job.folder_keys[index]))

    def _is_done(self, index: int) -> bool:
        ids = self.progress.chosen.get(index, [])
        return bool(ids) and all(result_path(self._path(index), name).exists() for name in ids)

    def _run_beside(self, index: int, on_tick: Callable[[], None]) -> None:
        try:
            self._run_stage(index, time_share(self.job.stages, index), on_tick)
        except Exception as error:  # no other stage is to suffer for it
            self._note_failure(index, error)

    def _run_stage(
        self, index: int, share: float, on_tick: Callable[[], None] = lambda: None
    ) -> None:
        """Its workers have ended when this returns, so the GPUs are free for the next stage."""
        if self._seconds_left() <= 0:
            return
        stage = self.job.stages[index]
        method = self.job.identities[index].method
        clock = self.job.options.clock
        ids = self._choose_tasks(index)
        finished = [n for n in self._sources(index) if not self.job.stages[n].background]
        options = replace(
            self.job.options,
            tasks=TaskSet(self.tasks[name] for name in ids),
            out=self._path(index),
            clock=Clock(clock.now(), share * self._seconds_left(), clock.now),
            workers=self.job.workers_of(stage),
            on_publish=partial(self._take, index),
            proposals={name: _best(result) for name, result in self._merged(finished, ids).items()},
            is_background=stage.background,
            on_tick=on_tick,
        )
        # Without a time limit a stage must wait for what it takes, so only one that scores does.
        if method.config.has_language_model_solver or clock.is_limited:
            options = replace(options, proposals_for=partial(self._proposals_for, index))
        try:
            run_method(method, options)
        except OtherJob:
            raise
        except (InputError, RunError, OSError) as error:
            self._note_failure(index, error)

    def _note_failure(self, index: int, error: Exception) -> None:
        with self._lock:
            self.progress.failures[index] = one_line(error)
            self._publish()
        warn([f"stage {index + 1} failed: {one_line(error)}"])

    def _sources(self, index: int) -> list[int]:
        """A stage builds on those before it and those in the background, which build on none."""
        stages = self.job.stages
        if stages[index].background:
            return []
        return [n for n, other in enumerate(stages) if n < index or other.background]

    def _wait_for_background(self, index: int, ids: Iterable[str]) -> None:
        """Without a time limit, wait until the background stages are done with these tasks."""
        if self.job.options.clock.is_limited:
            return
        for other in set(self._sources(index)) & set(self._beside):
            self._background.wait_for(other, partial(self._has_done, other, set(ids)))

    def _has_done(self, index: int, ids: set[str]) -> bool:
        with self._lock:
            results = self.results[index]
            own = ids.intersection(self.progress.chosen.get(index, ids))
            return all(name in results and results[name].complete for name in own)

    def _proposals_for(self, index: int, task_id: str) -> Proposals:
        self._wait_for_background(index, [task_id])
        merged = self._merged(self._sources(index), [task_id])
        return _best(merged[task_id]) if merged else ()

    def _choose_tasks(self, index: int) -> list[str]:
        if self.job.stages[index].tasks < 1 and index not in self.progress.chosen:
            self._wait_for_background(index, self.tasks.ids)
        with self._lock:
            self.progress.chosen.setdefault(index, self._least_certain(index))
            self.progress.failures.pop(index, None)
            self._publish()
        return self.progress.chosen[index]

    def _least_certain(self, index: int) -> list[str]:
        sources = [self.results[other] for other in self._sources(index)]

        def priority(task: Task) -> tuple[bool, float, int]:
            """Tasks without an answer go first, then the most doubtful, then the cheapest."""
            results = [each[task.id] for each in sources if task.id in each]
            answered = [result for result in results if result.answered]
            doubt = min((result.doubt for result in answered or results), default=1)
            return bool(answered), -doubt, task.size

        wanted = self.job.stages[index].tasks * len(self.tasks)
        count = max(math.ceil(round(wanted, 6)), 1)  # in floats, 0.07 * 100 is above 7
        chosen = {task.id for task in sorted(self.tasks, key=priority)[:count]}
        return [name for name in self.tasks.ids if name in chosen]

    def _take(self, index: int, results: Mapping[str, Result]) -> None:
        with self._lock:
            known = self.results[index]
            changed = [name for name, result in results.items() if result is not known.get(name)]
            known.update(results)
            self._publish(changed)

    def _publish(self, changed: Sequence[str] = ()) -> None:
        with self._lock:
            for result in self._merged(range(len(self.job.stages)), changed).values():
                self.folder.add(result)
            self.folder.publish()
            self.folder.save(progress_file(self.folder.path), self.progress)

    def _merged(self, indices: Sequence[int], ids: Sequence[str]) -> dict[str, Result]:
        weights = [self.job.stages[index].weight for index in indices]
        with self._lock:
            return merge_results([self.results[index] for index in indices], weights, ids)

    def _summary(self, index: int, report: dict[str, Any]) -> dict[str, Any]:
        method = self.job.identities[index].method
        before = self._submission_of_first(index)
        after = self._submission_of_first(index + 1)
        return {
            "solver": str(method.config.solver),
            "preset": report.get("preset", method.preset),
            "model": method.model,
            "background": self.job.stages[index].background,
            "tasks": len(self.progress.chosen.get(index, ())),
            "tasks_answered": sum(result.answered for result in self.results[index].values()),
            "tasks_changed": sum(after[name] != before[name] for name in after),
            "seconds": report.get("seconds", {}).get("total", 0),
            "score": score_submission(after, self.tasks) if self.tasks.has_answers else None,
            "failure": self.progress.failures.get(index),
        }

    def _submission_of_first(self, count: int) -> dict[str, Any]:
        merged = self._merged(range(count), self.tasks.ids)
        return make_submission(self.tasks, merged).to_json()

    def _path(self, index: int) -> Path:
        return stage_folder(self.folder.path, index)


def _best(result: Result) -> Proposals:
    return [[candidate.grid for candidate in rivals[:_PROPOSALS]] for rivals in result.candidates]
