"""The experiments of Xu et al. (2023) for any chat model, as `notebooks/prompting` runs them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from arckit.chat.cache import connect
from arckit.config import EncodingName, PromptName
from arckit.generators.arc1d import Arc1D
from arckit.generators.oriented import Oriented
from arckit.presets import configure
from arckit.prompting.solver import Question
from arckit.submission import check_scorable
from arckit.support.files import PathLike
from arckit.support.manifest import make_folder
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings
from arckit.support.table import Table
from arckit.tasks.task import Task

# The paper's figures: tasks solved of 50, by GPT-3.5 and by GPT-4.
_PROMPTS: tuple[PromptName, ...] = ("few_shot", "chain_of_thought")
_DIRECT: dict[EncodingName, tuple[str, str]] = {
    "digits": ("3, 5", "2, 9"),
    "digits_pipe": ("4, 11", "5, 12"),
    "words_comma": ("3, 12", "5, 13"),
    "words_pipe": ("4, 8", "2, 13"),
}
_OBJECTS: dict[EncodingName, tuple[str, str]] = {
    "descriptors": ("9, 16", "5, 20"),
    "descriptors_edges": ("5, 18", "4, 12"),
    "json": ("8, 21", "6, 23"),
    "json_edges": ("5, 19", "4, 16"),
}
_SETS = {  # with direct grids, and with objects
    "subset": ("2, 13", "6, 23"),
    "move_1p": ("10, 33", "39, 50"),
    "move_3p": ("7, 12", "14, 49"),
    "move_dp": ("6, 11", "7, 37"),
    "recolor_cnt": ("2, 14", "21, 40"),
    "denoising_mc": ("13, 30", "36, 50"),
    "fill_h": ("2, 46", "17, 48"),
    "fill_v": ("0, 1", "15, 49"),
    "move_h": ("0, 12", "1, 21"),
    "move_v": ("0, 0", "0, 20"),
    "pile_h": ("2, 32", "7, 42"),
    "pile_v": ("0, 0", "10, 37"),
}
_PAPER = "paper's GPT-3.5, GPT-4 of 50"


def task_sets(count: int, one_d: Sequence[Task] | None = None) -> dict[str, Sequence[Task]]:
    """`count` tasks for each family of Tables 2 and 4: from 1D-ARC if given, or else generated."""

    def tasks(family: str) -> Sequence[Task]:
        if family in Oriented.families:
            return Oriented((family,)).tasks(count)
        if one_d is None:
            return Arc1D((family,)).tasks(count)
        return [task for task in one_d if task.id.rpartition("_")[0] == f"1d_{family}"][:count]

    return {family: tasks(family) for family in _SETS if family != "subset"}


class Study:
    """Judges as the paper does: one attempt, at the first test input. `out` keeps the spending."""

    def __init__(self, model: PathLike, out: PathLike, settings: Settings | None = None) -> None:
        make_folder(out := Path(out).expanduser())
        self._chat = connect(str(model), configure("prompting", settings).prompting, out)
        self.counts: Counter[str] = Counter()
        self.problems: Counter[str] = Counter()

    def solved(
        self, tasks: Sequence[Task], encoding: EncodingName, prompt: PromptName = "chain_of_thought"
    ) -> list[bool]:
        for task in tasks:
            check_scorable(task)
        pool, solved = ThreadPoolExecutor(self._chat.config.concurrency), list[bool]()
        try:
            asking = partial(Question, test=0, prompt=prompt, encoding=encoding)
            questions = (asking(task=task.without_answers()) for task in tasks)
            answers = pool.map(lambda question: question.ask(self._chat), questions)
            with progress_bar(f"{encoding}, {prompt}", len(tasks), "task") as show:
                for task, answer in zip(tasks, answers, strict=True):
                    self.counts.update(answer.counts)
                    self.problems.update([str(answer.failure)] if answer.failure else [])
                    truth = task.test[0].grids[-1]
                    solved.append(answer.grid is not None and np.array_equal(answer.grid, truth))
                    show(len(solved), "")
        finally:
            pool.shutdown(cancel_futures=True)
        return solved

    def encodings(self, tasks: Sequence[Task], objects: bool) -> Table:
        """Table 1, or with `objects` Table 3."""
        table = Table()
        for encoding, published in (_OBJECTS if objects else _DIRECT).items():
            table.append({"Encoding": encoding})
            for prompt, paper in zip(_PROMPTS, published, strict=True):
                table[-1][prompt] = _share(self.solved(tasks, encoding, prompt))
                table[-1][f"{prompt}, {_PAPER}"] = paper
        return table

    def families(self, sets: Mapping[str, Sequence[Task]], objects: bool) -> Table:
        """Table 2, or with `objects` Table 4, each in the paper's best encoding."""
        return Table(
            {
                "Tasks": name,
                "Solved": _share(self.solved(tasks, "json" if objects else "words_pipe")),
                _PAPER: _SETS.get(name, ("", ""))[objects],
            }
            for name, tasks in sets.items()
        )

    def __str__(self) -> str:
        counts = Table({"Counted": name, "Times": count} for name, count in self.counts.items())
        problems = Table({"No reply": name, "Times": n} for name, n in self.problems.items())
        return "\n\n".join(map(str, filter(None, [counts, problems])))


def _share(solved: Sequence[bool]) -> str:
    return f"{sum(solved)} of {len(solved)}"
