"""Objects show themselves in a notebook."""

from pkgutil import resolve_name


class Displayed:
    def _repr_html_(self) -> str | None:
        try:
            as_html = resolve_name("arckit.lab.notebook:as_html")
        except ModuleNotFoundError:  # A kernel does not carry it, and shows plain text.
            return None
        return str(as_html(self))
