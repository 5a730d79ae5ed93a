"""A stand-in for Kaggle's folders."""

import shutil
import zipfile
from pathlib import Path

from helpers import ROOT, small_tasks, write

from arckit import TaskSet
from arckit.kaggle.wheelhouse import UNSLOTH
from arckit.llm.model_files import STARTER

TASKS = TaskSet(task.without_answers() for task in small_tasks(7))
MODEL = "dfranzen/wb55l_nemomini_fulleval/Transformers/default/1"
_MODEL = "wb55l_nemomini_fulleval/transformers/default/1"
LAYOUTS = {
    "old": ("arc-prize-2024", _MODEL, "arckit-wheels"),
    "new": (
        "competitions/arc-prize-2024",
        f"models/dfranzen/{_MODEL}",
        "notebooks/someone/arckit-wheels",
    ),
}


def mount(layout, save_model=lambda folder: shutil.copytree(STARTER, folder)):
    """Attach the competition, a model and an empty wheelhouse, and return their folders."""
    data, model, wheels = (Path("kaggle/input", part).resolve() for part in LAYOUTS[layout])
    Path("kaggle/working").mkdir(parents=True)
    write(data / "arc-agi_test_challenges.json", TASKS.to_json())
    sample = {task.id: [{"attempt_1": [[0]], "attempt_2": [[0]]}] for task in TASKS}
    write(data / "sample_submission.json", sample)
    save_model(model)
    write(wheels / "wheelhouse.json", {"format_version": 1, "wheels": []})
    return data, model, wheels


def make_index():
    """Make stand-ins for unsloth's packages, and return the environment that holds pip to them."""
    declared = ["unsloth_zoo", "torch<1", "torchao>=0.13", "xformers", "helper", "x; extra == 'y'"]
    for name, version in (pin.split("==") for pin in UNSLOTH):
        source = (ROOT / "tests/unsloth/stand_in.py").read_text() if name == "unsloth" else ""
        make_wheel("index", name, source, requires=declared if source else (), version=version)
    make_wheel("index", "helper")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(Path("index").resolve())}


def make_wheel(folder, name, source="", tag="py3-none-any", requires=(), version="1.0"):
    path = Path(folder, f"{name}-{version}-{tag}.whl")
    info = f"{name}-{version}.dist-info"
    path.parent.mkdir(parents=True, exist_ok=True)
    needs = "".join(f"Requires-Dist: {other}\n" for other in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path
