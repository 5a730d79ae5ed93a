"""A public dataset is fetched once from a pinned commit, and then read from the cache."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePath

from arckit.support.errors import InputError
from arckit.support.files import cache_folder, replacing


@dataclass(frozen=True)
class Dataset:
    name: str
    repository: str
    folder: str  # of the tasks, below the archive's top folder
    tasks: int  # in all splits
    file: str | None = None  # an archive within the repository

    def holds(self, name: PurePath) -> bool:
        return name.suffix == ".json" and Path(*name.parts[1:]).is_relative_to(self.folder)

    def fetch(self) -> Path:
        """Return the archive, which appears in the cache only once it is whole."""
        path = cache_folder() / f"{self.name}.zip"
        if path.exists():
            self._check(path, str(path))
            return path

        # Only a download needs these, and they are slow to import.
        from http.client import HTTPException

        from filelock import FileLock

        host = os.environ.get("ARCKIT_GITHUB", "https://github.com").rstrip("/")
        commit = _COMMITS[self.repository]
        resource = f"raw/{commit}/{self.file}" if self.file else f"archive/{commit}.zip"
        url = f"{host}/{self.repository}/{resource}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with replacing(path) as partial:
                        self._download(url, partial)
                        self._check(partial, "what came")
        except (OSError, HTTPException, InputError) as error:
            raise InputError(
                f"{self.name}: could not be fetched ({getattr(error, 'reason', error)}); "
                f"download {url} and save it as {path}"
            ) from None
        return path

    def _download(self, url: str, path: Path) -> None:
        from urllib.request import urlopen

        from arckit.support.progress import progress_bar

        with urlopen(url, timeout=30) as response, path.open("wb") as file:
            total = (response.length or 0) // 1024
            with progress_bar(f"fetching {self.name}", total, "KiB") as show:
                for piece in iter(lambda: response.read(2**16), b""):
                    file.write(piece)
                    show(file.tell() // 1024, "")
            if response.length:
                raise OSError("the download broke off")

    def _check(self, path: Path, place: str) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                count = sum(1 for name in archive.namelist() if self.holds(Path(name)))
        except (OSError, zipfile.BadZipFile):
            raise InputError(f"{place}: not a whole zip archive") from None
        if count != self.tasks:
            found = f"{count} tasks under {self.folder}/"
            raise InputError(f"{place}: {found}, but {self.name} has {self.tasks}")


_COMMITS = {
    "fchollet/ARC-AGI": "399030444e0ab0cc8b4e199870fb20b863846f34",
    "arcprize/ARC-AGI-2": "f3283f727488ad98fe575ea6a5ac981e4a188e49",
    "khalil-research/1D-ARC": "542efdb83cd23c519dd2a4d0563070f1a7c9b938",
    "KSB21ST/MINI-ARC": "792d082c40d496f2f106f63fa7125bb115c8230b",
    "victorvikram/ConceptARC": "b22ef526b4656679816b7811e78f55cc24d736d7",
    "michaelhodel/re-arc": "e5b7f1d06362a76f9d3b8c25154ff1fafca897ce",
}
_KNOWN = [
    Dataset("arc-agi-1", "fchollet/ARC-AGI", "data", 800),
    Dataset("arc-agi-2", "arcprize/ARC-AGI-2", "data", 1120),
    Dataset("1d-arc", "khalil-research/1D-ARC", "dataset", 901),
    Dataset("mini-arc", "KSB21ST/MINI-ARC", "data/MiniARC", 149),
    Dataset("concept-arc", "victorvikram/ConceptARC", "corpus", 160),
    Dataset("re-arc", "michaelhodel/re-arc", "tasks", 400, "re_arc.zip"),
]
DATASETS = {dataset.name: dataset for dataset in _KNOWN}
