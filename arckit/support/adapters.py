"""An adapter's files are often left beside the weights that it was merged into."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ADAPTER_FILES = "adapter_*"  # as peft names them


@contextmanager
def without_adapter(folder: Path) -> Iterator[Path]:
    """Hide an adapter's files, which a loader would apply again to the merged weights."""
    if not any(folder.glob(ADAPTER_FILES)):
        yield folder
        return
    with TemporaryDirectory(prefix="arckit-model-") as links:
        for path in folder.iterdir():
            if path.is_file() and not path.match(ADAPTER_FILES):
                try:
                    Path(links, path.name).symlink_to(path.absolute())
                except OSError:  # Windows lets few users make links
                    shutil.copyfile(path, Path(links, path.name))
        yield Path(links)
