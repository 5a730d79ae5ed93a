"""What `PATH`, `NAME`, `PATH:SPLIT` and `NAME:SPLIT` stand for: a list of files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from arckit.errors import InputError
from arckit.files import PathLike
from arckit.settings import unknown
from arckit.tasks.containers import File, files_in
from arckit.tasks.datasets import DATASETS

_SPLITS = ("training", "train", "evaluation", "eval", "test", "validation", "val", "dev")
_ARGA = Path(__file__).with_name("arga-50.txt")  # the training tasks that Xu et al. prompt with
_COMPETITION = re.compile(r"(?i)(?P<set>.*?)(?P<kind>challenges|solutions)")


class Source(NamedTuple):
    files: list[tuple[File, File | None]]  # each with the file of its solutions
    is_collection: bool
    split: str | None  # still to be chosen, within a single file
    only: frozenset[str] = frozenset()  # the ids of a subset


@contextmanager
def open_source(source: PathLike) -> Iterator[Source]:
    name, split = _divide(os.fspath(source))
    only = frozenset(_ARGA.read_text().split()) if split == _ARGA.stem else frozenset()
    path = _path(name)
    dataset = None if os.path.lexists(path) else DATASETS.get(name)
    with files_in(dataset.fetch() if dataset else path) as (files, is_collection):
        if not is_collection:
            yield Source([(files[0], None)], False, None if only else split, only)
            return
        files = [file for file in files if not dataset or dataset.holds(file.name)]
        if not files:
            raise InputError(f"{name}: no tasks, as it holds no .json or .jsonl file")
        if only:
            split = "training" if "training" in _splits_of(files) else None
        yield Source(_choose(_with_solutions(files), name, split), True, None, only)


def _divide(text: str) -> tuple[str, str | None]:
    name, _, split = text.rpartition(":")
    if not text or "\0" in text:
        raise InputError(f"tasks: expected a path or the name of a dataset, got {text!r}")
    if text == _ARGA.stem and not os.path.lexists(text):
        return "arc-agi-1", text
    if _exists(text):
        return text, None
    if name and _exists(name):
        return name, split
    if re.fullmatch(r"(?i)[\w-]*arc[\w-]*", name or text):
        raise InputError(f"{text}: no such file, and {unknown('dataset', name or text, DATASETS)}")
    return text, None


def _exists(name: str) -> bool:
    return name in DATASETS or os.path.lexists(_path(name))


def _path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib's raises on `~nobody`


def _with_solutions(files: list[File]) -> list[tuple[File, File | None]]:
    """A file of solutions belongs to the challenges of the same name, and is never tasks."""

    def role(file: File) -> tuple[object, str]:
        match = _COMPETITION.fullmatch(file.name.stem)
        return ((file.name.parent, match["set"]), match["kind"].lower()) if match else (None, "")

    sets = {role(file)[0] for file in files if role(file)[1] == "challenges"}
    answers = {key: f for f in files if (key := role(f)[0]) in sets and role(f)[1] == "solutions"}
    return [(f, answers.get(role(f)[0])) for f in files if answers.get(role(f)[0]) is not f]


def _choose(
    files: list[tuple[File, File | None]], place: str, split: str | None
) -> list[tuple[File, File | None]]:
    belongs = _splits_of([file for file, _ in files])
    splits = sorted(set(filter(None, belongs)))
    if split is None and len(splits) > 1:
        choices = ", ".join(f"{place}:{name}" for name in splits)
        raise InputError(f"{place}: holds several splits; name one of {choices}, or {place}:all")
    if split is None or split == "all":
        return files
    if split.lower() not in splits:
        raise InputError(f"{place}: no split {split}; it has {', '.join(splits) or 'none'}")
    return [pair for pair, name in zip(files, belongs, strict=True) if name == split.lower()]


def _splits_of(files: list[File]) -> list[str | None]:
    """By folder, or else by name, as in `arc_test_challenges` or `train-00000-of-00002`."""

    def by_folder(file: File) -> str | None:
        return next((p.lower() for p in file.name.parent.parts[::-1] if p.lower() in _SPLITS), None)

    def by_name(file: File) -> str | None:
        stem = re.sub(r"-\d+-of-\d+$", "", file.name.stem.lower())
        *_, last = re.split(r"[-_. ]", re.sub(r"[-_. ]?challenges$", "", stem))
        return last if last in _SPLITS or (last and stem.endswith("challenges")) else None

    # Among files of single tasks, a name may end in such a word by chance.
    names_count = 2 * sum(map(bool, map(by_name, files))) >= len(files)
    return [by_folder(file) or (by_name(file) if names_count else None) for file in files]
