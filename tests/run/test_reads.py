"""A change to anything that the user's code has read makes another job, and nothing else does."""

import importlib
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from mirrors import RIGHT, TASKS, right_if, save, solve_with
from safetensors.numpy import save_file

import arckit
from arckit import InputError, RunError

COUNTING = "print(task.id, file=open('asked', 'a'))"


def text_file(name, template="{}"):
    return name, lambda flag: save(name, template.format(flag))


def save_database(flag):
    with closing(sqlite3.connect("flag.db")) as database:
        database.execute(f"pragma user_version = {flag}")


def save_weights(flag):
    save_file({"flag": np.array([flag])}, "w.safetensors")


def touch_if(name):
    def write(flag):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch() if flag else Path(name).unlink(missing_ok=True)

    return name, write


# A file, what writes 0 or 1 into it, and the body of a function that reads that.
SOURCES = {
    "data file": (*text_file("flag.txt"), "return int(open('flag.txt').read())"),
    "beside the code": (
        *text_file("data/flag"),
        "return int(Path(__file__).with_name('data').joinpath('flag').read_text())",
    ),
    "helper on sys.path": (
        *text_file("lib/far.py", "FLAG = {}"),
        "sys.path.insert(0, 'lib'); import far; return far.FLAG",
    ),
    "helper by name": (
        *text_file("named.py", "FLAG = {}"),
        "return __import__('named').FLAG",
    ),
    "array": ("a.npy", lambda flag: np.save("a.npy", flag), "return np.load('a.npy')"),
    "weights": (
        "w.safetensors",
        save_weights,
        "from safetensors.numpy import load_file; return load_file('w.safetensors')['flag'][0]",
    ),
    "database": (
        "flag.db",
        save_database,
        "import sqlite3; db = sqlite3.connect('flag.db');"
        "return db.execute('pragma user_version').fetchone()[0]",
    ),
    "program": (
        *text_file("flag.sh", "exit {}"),
        "import subprocess; return subprocess.call(['sh', 'flag.sh'])",
    ),
    "new file in a folder": (*touch_if("rules/new"), "return list(Path('rules').glob('*'))"),
    "new file in a folder that is made sure of": (
        *touch_if("made/new.rule"),
        "Path('made').mkdir(exist_ok=True); return list(Path('made').glob('*.rule'))",
    ),
    "module that was missing": (
        *touch_if("optional.py"),
        "from importlib.util import find_spec; return find_spec('optional')",
    ),
    "mapped for writing": (*text_file("m"), "return np.memmap('m')[0] == ord('1')"),
    "name of a temporary file": (
        *text_file("config"),
        "\n    import tempfile"
        "\n    with tempfile.TemporaryDirectory() as d: Path(d, 'config').touch()"
        "\n    return int(open('config').read())",
    ),
    "program in another folder": (
        *text_file("tools/flag.sh", "exit {}"),
        "import subprocess; return subprocess.call(['sh', 'flag.sh'], cwd='tools')",
    ),
    "file that was missing": (
        *touch_if("extra"),
        "\n    try: return bool(open('extra'))\n    except OSError: return False",
    ),
}


def asked():
    return Path("asked").read_text().split()


@pytest.mark.parametrize(
    ("source", "workers"), [*((name, 0) for name in SOURCES), ("helper by name", 1), ("weights", 1)]
)
def test_a_changed_file_is_another_job_even_if_only_the_last_task_reads_it(source, workers):
    name, write, body = SOURCES[source]
    code = f"import sys, numpy as np\nfrom pathlib import Path\ndef flag(): {body}\n"
    code += f"def solve(task):\n    {COUNTING}\n    return "
    code += right_if("task.id != 't3' or flag()")
    write(0)
    first = solve_with(code, workers=workers)
    assert first.score == 0.75 and solve_with(code).folder == first.folder and len(asked()) == 4
    write(1)
    with pytest.raises(InputError, match=f"holds a run with an earlier version of {name};"):
        solve_with(code, out=first.folder)
    assert solve_with(code, workers=workers).score == 1
    write(0)
    if source != "database":  # its file counts its changes
        assert solve_with(code).folder == first.folder and len(asked()) == 8


def test_an_edit_within_the_same_second_is_not_hidden_by_cached_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(Path.cwd())
    code = f"import quick\ndef solve(task): return {right_if('quick.FLAG')}"
    for flag in (0, 1):
        save("quick.py", f"FLAG = {flag}")
        os.utime("quick.py", (1e9, 1e9))
        importlib.import_module("quick")
        assert solve_with(code, workers=1).score == solve_with(code, seed=1).score == flag
    del sys.modules["quick"]


def test_the_model_folder_of_an_own_solver_counts_whoever_reads_it():
    code = "import subprocess\nclass solve:\n    def __init__(self, setup):\n"
    code += "        self.flag = b'1' in subprocess.check_output(['grep', '-r', '', setup.model])\n"
    code += f"    def solve(self, task): return {right_if('self.flag')}"
    for flag in (0, 1):
        save("model/deep/weights", str(flag))
        assert solve_with(code, model="model").score == flag


WRITERS = {
    "cache": "n = int(open('n').read()); open('n', 'w').write(str(n + 1))",
    "replaced": "open('n').read(); open('new', 'w').write(task.id); os.replace('new', 'n')",
    "child": "os.system(f'echo {task.id} > out'); open('out').read(); os.system('rm out')",
    "argument": "subprocess.run(['sh', '-c', 'echo 1 >> $0', 'n']); open('n').read()",
    "database": "DB.execute(f'create table {task.id} (a)')",
    "listed": "os.listdir('.'); open(task.id, 'w').close()",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_files_that_the_solver_writes_are_no_change(writer):
    save("n", "0")
    save("db", "")
    code = "import os, sqlite3, subprocess\nDB = sqlite3.connect('db')\n"
    code += f"def solve(task):\n    {COUNTING}\n    {WRITERS[writer]}\n"
    code += f"    return {RIGHT}"
    first = solve_with(code)
    assert solve_with(code).folder == first.folder and first.score == 1 and len(asked()) == 4


def test_a_project_resumes_after_it_has_moved_and_sees_its_own_files(monkeypatch):
    code = "from pathlib import Path\nFLAG = int(Path(__file__).with_name('flag').read_text())\n"
    code += f"def solve(task):\n    {COUNTING}\n    return {right_if('FLAG')}"
    save("a/flag", "0")
    monkeypatch.chdir("a")
    solve_with(code)
    monkeypatch.chdir(shutil.copytree(".", "../b"))
    assert solve_with(code).score == 0 and len(asked()) == 4
    save("flag", "1")
    assert solve_with(code).score == 1


def test_a_run_without_results_goes_on_once_its_file_is_there():
    code = f"def solve(task):\n    open('needed')\n    return {RIGHT}"
    with pytest.raises(RunError, match="FileNotFoundError"):
        solve_with(code, out="out")
    save("needed", "")
    assert solve_with(code, out="out").score == solve_with(code, out="out").score == 1


def test_a_changed_file_of_one_stage_is_another_job():
    save("mine.py", f"def solve(task): return {right_if('int(open(str(7)).read())')}")
    stages = [{"settings": {"solver": "mine.py:solve"}}]
    save("7", "0")
    first = arckit.solve(TASKS, stages=stages, workers=0)
    save("7", "1")
    assert (first.score, arckit.solve(TASKS, stages=stages, workers=0).score) == (0, 1)
    with pytest.raises(InputError, match="stage 1 has an earlier version of 7;"):
        arckit.solve(TASKS, stages=stages, out=first.folder)


MODULE = f"""
import multiprocessing
FLAG = False
class Settings:
    flag = False
def pooled(): return FLAG
def by_global(task): return {right_if("FLAG")}
def by_attribute(task): return {right_if("by_attribute.flag")}
def by_class(task): return {right_if("Settings.flag")}
def by_import(task):
    from in_memory import FLAG
    return {right_if("FLAG")}
def by_pool(task):
    with multiprocessing.Pool(1) as pool: return {right_if("pool.apply(pooled)")}
by_attribute.flag = False
"""


@pytest.mark.parametrize("name", ["by_global", "by_attribute", "by_class", "by_import", "by_pool"])
def test_an_object_goes_to_the_worker_as_it_is_in_memory(name, monkeypatch):
    save("in_memory.py", MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "in_memory", raising=False)
    module = importlib.import_module("in_memory")

    def solve():
        return arckit.solve(TASKS[:1], settings={"solver": getattr(module, name)}, workers=1)

    first = solve()
    assert first.score == 0 and solve().folder == first.folder
    module.FLAG = module.by_attribute.flag = module.Settings.flag = True
    assert solve().score == 1


def test_an_open_file_among_an_objects_globals_stays_open(monkeypatch):
    code = f"LOG = open('log', 'a')\ndef solve(task): return LOG.write('.') and {RIGHT}"
    save("logging_solver.py", code)
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("logging_solver")
    assert arckit.solve(TASKS[0], settings={"solver": module.solve}, workers=1).score == 1
    with module.LOG as log:
        assert log.write("still mine")


def test_the_users_files_count_even_inside_the_run_folder():
    code = f"def solve(task): return {right_if('int(open(str(7)).read())')}"
    save("7", "0")
    assert solve_with(code, out=".").score == solve_with(code, out=".").score == 0
    save("7", "1")
    with pytest.raises(InputError, match="an earlier version of 7;"):
        solve_with(code, out=".")


def test_other_runs_and_files_that_a_pattern_does_not_match_are_no_change():
    code = (
        f"import glob, os\nglob.glob('*.rule'), os.listdir('data')\ndef solve(task): return {RIGHT}"
    )
    Path("data").mkdir()
    solve_with(code, out="a")
    solve_with(code, out="data/b")
    save("notes.md", "")
    assert solve_with(code, out="a").score == 1


def test_what_one_stage_writes_is_no_change_for_another():
    save("cache", "")
    code = f"def reader(task): return open('cache') and {RIGHT}\n"
    save("mine.py", code + f"def writer(task): return open('cache', 'a').write('.') and {RIGHT}")
    stages = [{"settings": {"solver": f"mine.py:{name}"}} for name in ("reader", "writer")]
    first, again = (arckit.solve(TASKS, stages=stages, workers=0) for _ in range(2))
    assert first.folder == again.folder and Path("cache").read_text() == "...."


@pytest.mark.parametrize("workers", [0, 1])
def test_a_module_that_was_edited_but_not_reloaded_runs_in_its_new_form(workers, monkeypatch):
    name = f"edited_{workers}"
    save(f"{name}.py", "FLAG = 0")
    monkeypatch.syspath_prepend(Path.cwd())
    helper = importlib.import_module(name)

    def solve(task):
        return [[pair.input[:, ::-1] if helper.FLAG else pair.input] for pair in task.test]

    for flag in (0, 1, 0):
        save(f"{name}.py", f"FLAG = {flag}")
        assert arckit.solve(TASKS[0], settings={"solver": solve}, workers=workers).score == flag
    del sys.modules[name]


def test_cells_have_the_same_hash_in_a_new_process():
    cell = """from random import shuffle
from numpy.random import permutation
import threading, typing
from arckit.support.plugins import as_plugin
T = typing.TypeVar("T")
LOCK = threading.Lock()
def same(x: T) -> T: return x
def other(): pass
RULES = {same, other}
def solve(task): return shuffle, permutation, RULES, LOCK
print(as_plugin(solve))"""
    first, again = (subprocess.check_output([sys.executable, "-c", cell]) for _ in range(2))
    assert first == again
