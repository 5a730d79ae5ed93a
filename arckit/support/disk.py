"""Files that a run can do without, such as adapters, never take the last of the disk."""

import shutil
from pathlib import Path


def room_for(size: int, folder: Path) -> int:
    """Return how many more files of this size the folder's disk can spare room for."""
    if not folder.exists():
        return 0
    reserve = max(8 * size, 2**31)  # other workers write too, and results come first
    spare = shutil.disk_usage(folder).free - reserve
    return 0 if spare < 0 else spare // max(size, 1) + 1
