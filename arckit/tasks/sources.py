"""Decide which files a source means: a path or a dataset's name, perhaps with `:SPLIT`."""

import os
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import NamedTuple

from arckit.support.errors import InputError, unknown, warn
from arckit.tasks.archives import ROW_SUFFIXES, File, find_files
from arckit.tasks.datasets import DATASETS

SPLITS = ("training", "train", "evaluation", "eval", "test", "validation", "val", "dev")
# The Hugging Face Hub names a shard after its split, and sometimes adds a hash.
_SHARD = re.compile(r"(?P<split>.+)-\d+-of-(?P<count>\d+)(-[0-9a-f]+)?")
_ARGA = Path(__file__).with_name("arga-50.txt")  # the training tasks that Xu et al. prompt with


class TaskFiles(NamedTuple):
    files: list[File]
    is_collection: bool  # a folder or an archive, where other JSON may lie too
    split: str | None  # still to be chosen, within a single file
    subset: frozenset[str]  # if not empty, only these ids are wanted


def open_source(source: str, stack: ExitStack) -> TaskFiles:
    name, split = _name_and_split(source)
    subset = frozenset[str]()
    if split == _ARGA.stem:
        subset = frozenset(_ARGA.read_text("utf-8").split())
        split = None
    path = _path(name)
    dataset = None if os.path.lexists(path) else DATASETS.get(name)
    files = find_files(dataset.fetch() if dataset else path, stack)
    if isinstance(files, File):
        return TaskFiles([files], False, split, subset)
    if dataset:
        files = [file for file in files if dataset.holds(file.name)]
    if not files:
        raise InputError(f"{name}: no tasks, as it holds no .json, .jsonl or .parquet file")
    if subset and "training" in _splits_of(files):
        split = "training"
    files = _attach_solutions(files)
    if split != "all":
        files = _choose_split(files, name, split)
    _warn_of_shards(files, name)
    return TaskFiles(files, True, None, subset)


def _name_and_split(source: str) -> tuple[str, str | None]:
    if not source or "\0" in source:
        raise InputError(f"tasks: expected a path or the name of a dataset, got {source!r}")
    if _exists(source):
        return source, None
    if source == _ARGA.stem:
        return "arc-agi-1", source
    name, _, split = source.rpartition(":")
    if re.search(r"[/\\]", split):  # the colon is a drive's
        return source, None
    if name and _exists(name):
        return name, split
    name = name or source
    if re.fullmatch(r"(?i)[\w-]*arc[\w-]*", name):
        raise InputError(f"{source}: no such file, and {unknown('dataset', name, DATASETS)}")
    return source, None


def _exists(name: str) -> bool:
    return name in DATASETS or os.path.lexists(_path(name))


def _path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib's raises on `~nobody`


def _attach_solutions(files: list[File]) -> list[File]:
    """Attach each file of solutions to the challenges of the same name, and return the rest."""
    solutions = {_set_name(file, "solutions"): file for file in files}
    for file in files:
        name = _set_name(file, "challenges")
        if name:
            file.solutions = solutions.get(name)
    attached = {file.solutions.place for file in files if file.solutions}
    return [file for file in files if file.place not in attached]


def _set_name(file: File, ending: str) -> str | None:
    stem = file.name.stem
    return f"{file.name.parent}/{stem[: -len(ending)]}" if stem.lower().endswith(ending) else None


def _choose_split(files: list[File], place: str, split: str | None) -> list[File]:
    splits = _splits_of(files)
    known = sorted(set(filter(None, splits)))
    if split is not None:
        # `train` also names `arc_train`, if that is the only one of its kind.
        fitting = [name for name in known if split.lower() in (name, _last_word(name))]
        chosen = fitting[0] if len(fitting) == 1 else split.lower()
        if chosen not in known:
            raise InputError(f"{place}: no split {split}; it has {', '.join(known) or 'none'}")
        files = [file for file, own in zip(files, splits, strict=True) if own == chosen]
    elif len(known) > 1:
        choices = ", ".join(f"{place}:{name}" for name in known)
        raise InputError(f"{place}: holds several splits; name one of {choices}, or {place}:all")
    # A competition's file is a whole set, so two of them are seldom meant to be taken together.
    sets = [f.place for f in files if _set_name(f, "challenges") or _set_name(f, "solutions")]
    if len(sets) > 1:
        warn([f"{' and '.join(sets)} are taken together; to take just one, name its file"])
    return files


def _warn_of_shards(files: list[File], place: str) -> None:
    """Warn of a download that is not whole, and of shards from several folders."""
    counts: Counter[tuple[PurePath, int]] = Counter()
    for file in files:
        shard = _SHARD.fullmatch(file.name.stem)
        if shard:
            counts[file.name.parent / shard["split"], int(shard["count"])] += 1
    for (name, expected), found in counts.items():
        if found < expected:
            warn([f"{place}: only {found} of the {expected} shards of {name} are there"])
    if len({name.parent for name, _ in counts}) > 1:
        warn([f"{place}: {' and '.join(str(name) for name, _ in counts)} are taken together"])


def _splits_of(files: list[File]) -> list[str | None]:
    by_folder = [folder_split(file.name) for file in files]
    by_name = [_name_split(file.name.stem.lower()) for file in files]
    # Among files of single tasks, a few names may end in such a word by chance.
    if by_name.count(None) > len(files) / 2:
        by_name = [
            split if file.name.suffix.lower() in ROW_SUFFIXES else None
            for file, split in zip(files, by_name, strict=True)
        ]
    return [first or second for first, second in zip(by_folder, by_name, strict=True)]


def _name_split(stem: str) -> str | None:
    """Read the split in a name such as `arc_test_challenges` or `train-00000-of-00002`."""
    shard = _SHARD.fullmatch(stem)
    if shard:
        return shard["split"]
    set_name = re.sub(r"[-_. ]?challenges$", "", stem)
    word = _last_word(set_name)
    return word if word in SPLITS or (word and set_name != stem) else None


def _last_word(name: str) -> str:
    return re.split(r"[-_. ]", name)[-1]


def folder_split(file: PurePath) -> str | None:
    folders = map(str.lower, reversed(file.parent.parts))
    return next((folder for folder in folders if folder in SPLITS), None)
