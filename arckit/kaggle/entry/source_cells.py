"""Files travel in a kernel's collapsed cells, either as text or packed into an archive.

The first of those cells, `unpacking_cell.txt`, defines the magics that save them again.
"""

import base64
import io
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_UNPACKING_CELL = Path(__file__).with_name("unpacking_cell.txt")


class Cargo(NamedTuple):
    """This is one file that travels."""

    content: bytes
    is_source: bool  # It is text that a user may want to edit on Kaggle.
    is_program: bool = False


Files = Mapping[str, Cargo]  # by path in the kernel


def layouts(library: Files, own: Files) -> Iterator[list[str]]:
    """Yield the ways to write these files into cells, from the most readable to the smallest."""
    unpacking = _UNPACKING_CELL.read_text("utf-8").rstrip()
    library_sources, library_data = _split(library)
    own_sources, own_data = _split(own)
    readable_library = [unpacking, *_folder_cells(library_sources)]
    readable_library += _packed_cell("library", library_data)
    yield [*readable_library, *_module_cells(own_sources), *_packed_cell("own", own_data)]

    packed_own = _packed_cell("own", own)
    yield [*readable_library, *packed_own]
    yield [unpacking, *_packed_cell("library", library), *packed_own]


def _split(files: Files) -> tuple[Files, Files]:
    sources = {name: file for name, file in files.items() if file.is_source}
    data = {name: file for name, file in files.items() if not file.is_source}
    return sources, data


def _folder_cells(files: Files) -> Iterator[str]:
    folders: dict[str, list[str]] = defaultdict(list)
    for path, file in files.items():
        folder, _, name = path.rpartition("/")
        folders[folder].append(f"# ==> {name} <==\n{file.content.decode()}")
    for folder, texts in folders.items():
        yield f"%%source {folder}/\n{''.join(texts)}"


def _module_cells(files: Files) -> Iterator[str]:
    for path, file in sorted(files.items()):
        body = file.content.decode().rstrip() or "#"  # IPython refuses a magic with no text.
        yield f"%%source {path}\n{body}\n"


def _packed_cell(place: str, files: Files) -> list[str]:
    """Return one cell with all the files, or none if there are no files."""
    if not files:
        return []
    buffer = io.BytesIO()
    # Unlike zlib and xz, bzip2 gives the same bytes in every release and on every system.
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for path, file in sorted(files.items()):
            member = tarfile.TarInfo(path)
            member.size = len(file.content)
            member.mode = 0o755 if file.is_program else 0o644
            archive.addfile(member, io.BytesIO(file.content))
    return [f"%%packed {place}\n{base64.encodebytes(buffer.getvalue()).decode()}"]
