"""Read a Parquet file a few rows at a time, as the values that JSON would give."""

from collections.abc import Iterator
from typing import IO, Any

from arckit.support.errors import InputError
from arckit.tasks.parse import ORIGIN

_BATCH_ROWS = 32
# Any of these columns names a task that has no id. The last is the index of pandas.
_ORIGINS = (
    "task_name",
    "puzzle_id",
    "puzzle_name",
    "problem_id",
    "filename",
    "file_name",
    "__index_level_0__",
)


def read_rows(stream: IO[bytes], place: str) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        advice = "install pyarrow, or arckit's extra [parquet]"
        raise InputError(f"{place}: this file is Parquet; {advice}") from None
    try:
        # Without threads and reading ahead it is read from front to back, as a zip archive needs.
        file = pyarrow.parquet.ParquetFile(
            stream, pre_buffer=False, page_checksum_verification=True
        )
        # Dates say nothing of a task, and some need pandas to be read.
        fields = [field for field in file.schema_arrow if not pyarrow.types.is_temporal(field.type)]
        columns = [field.name for field in fields]
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                row[ORIGIN] = next((row[name] for name in _ORIGINS if name in row), None)
                yield {name: _as_text(value) for name, value in row.items()}
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{place}: the Parquet file is incomplete or damaged ({cause})") from None


def _as_text(value: Any) -> Any:
    """Some writers keep text as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
