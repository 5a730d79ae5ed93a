"""Write one page on which a run can be studied. It needs no server and no network.

The page holds each task as JSON, which its script reads and draws only when the task is opened.
"""

from pathlib import Path

from jinja2 import Environment

from arckit.lab import page_data
from arckit.lab.opening import has_placeholders, open_so_far
from arckit.lab.origins import trace
from arckit.run.report import Run
from arckit.support.errors import InputError
from arckit.support.files import PathLike, replacing
from arckit.tasks.load import TaskSource, as_tasks

_MARK = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="arckit">\n'


def write_page(
    source: Run | TaskSource,
    file: PathLike,
    submission: PathLike | None = None,
    *,
    task: str | None = None,
) -> Path:
    """Write a page with the tasks, their attempts, the other candidates and the loss curves.

    Args:
        source: A run, or else tasks.
        file: The page. A file that is already there is replaced only if it is such a page.
        submission: A submission file or a run folder for these tasks. The run may still be going.
        task: The id of the task at which the page opens. By default it is the first.

    Example:
        >>> lab.write_page(run, "run.html")
    """
    path = Path(file).expanduser()
    try:
        _refuse_other_file(path)
        text = _page(source, submission, task)
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve()) as partial:
            partial.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot write there ({error.strerror})") from None
    return path


def _refuse_other_file(path: Path) -> None:
    target = path.resolve()  # Even a path such as `missing/../notes.html` leads somewhere.
    if not target.exists():
        return
    if not target.is_file():
        raise InputError(f"{path}: not a file; give a name such as run.html")
    with target.open(encoding="utf-8", errors="replace") as file:
        if file.read(len(_MARK)) not in ("", _MARK):
            raise InputError(f"{path}: would overwrite a file that arckit did not write")


def _page(source: Run | TaskSource, submission: PathLike | None, first_id: str | None) -> str:
    run = source if isinstance(source, Run) else None
    tasks = source.tasks if isinstance(source, Run) else as_tasks(source)
    if submission is not None:
        run = open_so_far(Path(submission).expanduser(), tasks)
        tasks = run.tasks
    if run and has_placeholders(tasks):
        raise InputError(f"{run.folder}: merged without its tasks; open it with lab.open_run")
    first = 0 if first_id is None else tasks.ids.index(tasks.find(first_id).id)
    origin = trace(run) if run else None

    template = Environment(autoescape=True, trim_blocks=True).from_string(_asset("page.html"))
    return _MARK + template.render(
        style=_asset("page.css"),
        script=_asset("page.js"),
        header=page_data.header(tasks, run),
        index=page_data.index(tasks, run) | {"first": first},
        tasks=(page_data.task_details(task, origin) for task in tasks),
    )


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
