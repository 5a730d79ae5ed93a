"""Repeat the experiments of Xu et al. (2023) with any chat model, as `notebooks/prompting` does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from arckit.chat.cache import Chat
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

# The paper's figures say how many of 50 tasks GPT-3.5 and GPT-4 solved.
_PAPER = "paper's GPT-3.5, GPT-4 of 50"
_PROMPTS: tuple[PromptName, ...] = ("few_shot", "chain_of_thought")
_DIRECT_FIGURES: dict[EncodingName, tuple[str, str]] = {  # for each of the prompts
    "digits": ("3, 5", "2, 9"),
    "digits_pipe": ("4, 11", "5, 12"),
    "words_comma": ("3, 12", "5, 13"),
    "words_pipe": ("4, 8", "2, 13"),
}
_OBJECT_FIGURES: dict[EncodingName, tuple[str, str]] = {
    "descriptors": ("9, 16", "5, 20"),
    "descriptors_edges": ("5, 18", "4, 12"),
    "json": ("8, 21", "6, 23"),
    "json_edges": ("5, 19", "4, 16"),
}
_FAMILY_FIGURES = {  # with direct grids, and with objects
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


def task_sets(count: int, one_d: Sequence[Task] | None = None) -> dict[str, Sequence[Task]]:
    """Return `count` tasks of each family in Tables 2 and 4, from 1D-ARC if given, or generated."""

    def tasks_of(family: str) -> Sequence[Task]:
        if family in Oriented.families:
            return Oriented((family,)).tasks(count)
        if one_d is None:
            return Arc1D((family,)).tasks(count)
        members = [task for task in one_d if task.id.rpartition("_")[0] == f"1d_{family}"]
        return members[:count]

    return {family: tasks_of(family) for family in _FAMILY_FIGURES if family != "subset"}


class Study:
    """A study judges as the paper does, by one attempt at the first test input.

    The folder `out` keeps the count of spent tokens.
    """

    def __init__(self, model: PathLike, out: PathLike, settings: Settings | None = None) -> None:
        folder = Path(out).expanduser()
        make_folder(folder)
        self._chat = Chat(str(model), configure("prompting", settings).prompting, folder)
        self.counts: Counter[str] = Counter()
        self.problems: Counter[str] = Counter()

    def solved(
        self, tasks: Sequence[Task], encoding: EncodingName, prompt: PromptName = "chain_of_thought"
    ) -> list[bool]:
        """Ask the model, and return for each task whether it was right."""
        for task in tasks:
            check_scorable(task)
        questions = [
            Question(task=task.without_answers(), test=0, prompt=prompt, encoding=encoding)
            for task in tasks
        ]
        self._ask(questions, title=f"{encoding}, {prompt}")
        return [
            question.grid is not None and np.array_equal(question.grid, task.test[0].grids[-1])
            for task, question in zip(tasks, questions, strict=True)
        ]

    def encodings(self, tasks: Sequence[Task], objects: bool) -> Table:
        """Return Table 1, or with `objects` Table 3."""
        table = Table()
        figures = _OBJECT_FIGURES if objects else _DIRECT_FIGURES
        for encoding in figures:
            row: dict[str, object] = {"Encoding": encoding}
            for prompt, published in zip(_PROMPTS, figures[encoding], strict=True):
                row[prompt] = _share(self.solved(tasks, encoding, prompt))
                row[f"{prompt}, {_PAPER}"] = published
            table.append(row)
        return table

    def families(self, sets: Mapping[str, Sequence[Task]], objects: bool) -> Table:
        """Return Table 2, or with `objects` Table 4, each in the paper's best encoding."""
        table = Table()
        for name, tasks in sets.items():
            solved = self.solved(tasks, "json" if objects else "words_pipe")
            with_grids, with_objects = _FAMILY_FIGURES.get(name, ("", ""))
            published = with_objects if objects else with_grids
            table.append({"Tasks": name, "Solved": _share(solved), _PAPER: published})
        return table

    def __str__(self) -> str:
        counts = Table({"Counted": name, "Times": times} for name, times in self.counts.items())
        problems = Table({"No reply": why, "Times": times} for why, times in self.problems.items())
        return "\n\n".join(str(table) for table in (counts, problems) if table)

    def _ask(self, questions: Sequence[Question], title: str) -> None:
        chat = self._chat
        chat.identify_model()  # a notebook may outlive the weights that its server began with
        chat.cancelled.clear()
        pool = ThreadPoolExecutor(chat.config.concurrency)
        try:
            futures = [pool.submit(question.ask, chat) for question in questions]
            with progress_bar(title, len(questions), "task") as show:
                for index, question in enumerate(questions):
                    futures[index].result()
                    self.counts.update(question.counts)
                    if question.failure:
                        self.problems[str(question.failure)] += 1
                    show(index + 1, "")
        finally:
            chat.cancelled.set()
            pool.shutdown(cancel_futures=True)


def _share(solved: list[bool]) -> str:
    return f"{solved.count(True)} of {len(solved)}"
