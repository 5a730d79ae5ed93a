"""`arckit kaggle model`: the metadata with which Kaggle's own command uploads a model folder."""

import re
import shlex
from pathlib import Path

from arckit.kaggle.written import writing_into
from arckit.llm.model_files import BASE, base_of, read_card
from arckit.run.solvers import built_in_descriptions
from arckit.support.errors import InputError
from arckit.support.files import write_json


def prepare_upload(folder: Path, owner: str, slug: str, license: str) -> list[str]:
    """Write the two files that `kaggle models` needs, and return the commands to run."""
    framework = _framework(folder)
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", slug):
        raise InputError(f"slug: expected lower-case words with single hyphens, got {slug!r}")

    model = {
        "ownerSlug": owner,
        "slug": slug,
        "title": slug,
        "isPrivate": True,
        "description": "A model for ARC tasks, to be run with arckit.",
    }
    instance = {
        "ownerSlug": owner,
        "modelSlug": slug,
        "instanceSlug": "default",
        "framework": framework[0].lower() + framework[1:],
        "licenseName": license,
    }
    with writing_into(folder) as new:
        write_json(new / "model-metadata.json", model, indent=2)
        write_json(new / "model-instance-metadata.json", instance, indent=2)

    path = shlex.quote(str(folder.resolve()))
    with_base = " --dir-mode zip" if any(folder.glob(f"{BASE}/*")) else ""  # or it skips subfolders
    return [
        f"kaggle models create -p {path}",
        f"kaggle models instances create -p {path}{with_base}",
        f"arckit kaggle push --model {owner}/{slug}/{framework}/default/1",
    ]


def _framework(folder: Path) -> str:
    """Return what Kaggle calls this kind of model, and refuse a folder that holds none."""
    for solver in built_in_descriptions():
        if solver.framework != "Transformers" and (folder / solver.marker).exists():
            return solver.framework
    read_card(folder)
    if base_of(folder) not in (folder, folder / BASE):
        advice = f"copy that into {folder / BASE}"
        raise InputError(f"{folder}: an adapter, whose base model would stay behind; {advice}")
    return "Transformers"
