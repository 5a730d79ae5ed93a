"""A table shows figures in a notebook, a terminal or a Markdown page."""

from arckit.support.errors import printable


class Table(list[dict[str, object]]):
    """The rows print as Markdown."""

    def __str__(self) -> str:
        def cell(value: object) -> str:
            if isinstance(value, float):
                return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
            return f"{value:,}" if type(value) is int else printable(str(value)).replace("|", r"\|")

        names = list(dict.fromkeys(name for row in self for name in row))
        rows = [[cell(row.get(name, "")) for name in names] for row in self]
        lines = [names, ["---"] * len(names), *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

    __repr__ = __str__
