"""Rank a run's saved candidates by another rule."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arckit.candidates import Candidate, Result
from arckit.lab.derived_folder import save_derived
from arckit.lab.derived_report import derived_report
from arckit.lab.opening import Placeholder
from arckit.presets import configure, dotted
from arckit.ranking import Rule, find_rule, rank
from arckit.run.report import Run
from arckit.support.errors import InputError, one_line
from arckit.support.files import PathLike
from arckit.support.imports import fresh_imports
from arckit.support.plugins import as_plugin, mistake
from arckit.support.settings import OWN, Settings
from arckit.tasks.task import Task, as_items

_UNSCORED_PENALTY = 1  # A missing score counts as this much less than the worst log-probability.


def rerank(run: Run, rule: str | Rule, out: PathLike, settings: Settings | None = None) -> Run:
    """Rank a run's saved candidates by another rule, without a model, and return the new run.

    Args:
        run: What `solve` or `open_run` gave. Its folder is only read.
        rule: A built-in rule's name, your own function, or `file.py:name`.
        out: The folder of the new run.
        settings: Values `my.NAME` for your own rule. It gets the run's for the others.

    Example:
        >>> print(rerank(run, "sum_prob", "runs/sum-prob").score)
    """
    [run] = as_items(Run, [run], "run")
    stored_settings = run.report.get("config", {}).get("my", {})
    own_settings = stored_settings | _own_settings(rule, settings)
    results = _rerank_results(run, rule, own_settings)

    name = getattr(rule, "__name__", str(rule))
    report = derived_report([run], run.tasks, results)
    report["rule"] = name
    report["config"].setdefault("score", {})["rule"] = name
    report["config"]["my"] = own_settings
    reranked = Run(Path(out).expanduser(), run.tasks, results, report)
    save_derived(reranked, [run])
    return reranked


def _own_settings(rule: str | Rule, settings: Settings | None) -> dict[str, Any]:
    given = dotted(settings)
    for key in given:
        if not key.startswith(OWN):
            raise InputError(f"setting {key}: reranking takes only settings my.NAME, for its rule")
    if not given:
        return {}
    config = configure(settings={"score.rule": rule, **given})
    config.check_own_settings()
    return config.my


def _rerank_results(run: Run, rule: str | Rule, own_settings: Settings) -> dict[str, Result]:
    is_own_code = callable(rule) or ":" in str(rule)
    plugins = [as_plugin(rule).given(own_settings)] if is_own_code else []
    try:
        with fresh_imports():
            merit = find_rule(plugins[0] if is_own_code else rule)
            return {
                task_id: _rerank_result(result, merit, run.tasks[task_id])
                for task_id, result in run.results.items()
            }
    except (Exception, SystemExit) as error:
        raise InputError(mistake(error, plugins) or one_line(error)) from error


def _rerank_result(result: Result, rule: Rule, task: Task) -> Result:
    known = None if isinstance(task, Placeholder) else task
    rankings = [
        rank_saved(rivals, rule, known, test) for test, rivals in enumerate(result.candidates)
    ]
    return replace(result, candidates=rankings)


def rank_saved(
    rivals: Sequence[Candidate], rule: str | Rule, task: Task | None, test: int
) -> list[Candidate]:
    """Rank candidates that may come from several solvers, each with scoring views of its own.

    Log-probabilities are negative, so a candidate would gain from every score that it lacks. The
    rule therefore sees it below the worst rival under those views. Its saved evidence is unchanged.
    """
    assumed: dict[int, float] = {}
    for rival in rivals:
        for view, log_probability in rival.scores.items():
            assumed[view] = min(assumed.get(view, math.inf), log_probability - _UNSCORED_PENALTY)
    originals = {replace(rival, scores=assumed | rival.scores): rival for rival in rivals}
    return [originals[completed] for completed in rank(list(originals), rule, task, test)]
