"""A table shows figures in a notebook, a terminal or a Markdown page."""

from arckit.support.displayed import Displayed
from arckit.support.errors import printable


class Table(list[dict[str, object]], Displayed):
    """The rows print as Markdown."""

    def cells(self) -> list[list[str]]:
        """Return the names of the columns, and then each row, as text."""
        names = list(dict.fromkeys(name for row in self for name in row))
        rows = [[row.get(name, "") for name in names] for row in self]
        return [list(map(_as_text, names)), *(list(map(_as_text, row)) for row in rows)]

    def __str__(self) -> str:
        names, *rows = ([cell.replace("|", r"\|") for cell in line] for line in self.cells())
        lines = [names, ["---"] * len(names), *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

    __repr__ = __str__


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else printable(str(value))
