"""What travels with `--include`, what never does, and how much fits."""

import base64
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from entries import (
    BUILT,
    add_cell,
    build,
    build_and_check,
    change_json,
    put,
    refusal,
    source_cells,
    unpack,
    unpacked,
)
from helpers import ROOT, read, write

EVALUATION = Path("build/evaluate/evaluate.ipynb")
NOISE = random.Random(0).randbytes(2_000_000)
READS_BESIDE_ITSELF = (
    "from pathlib import Path\nTEXT = (Path(__file__).parent / {!r}).read_text()\n"
)


def carried(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [line.removeprefix("Carried ") for line in lines if line.startswith("Carried ")]


def test_files_keep_their_content_their_place_and_their_run_bit(built):
    files = {
        "data/a b/é $x.bin": b"\r\n\0" + NOISE[:5000],
        "data/latin.txt": b"\xe9\r\n",
        "data/empty": b"",
        "data/table.txt": b"%%bash\n\n  \n",
        "data/template.py": b"def {name}(:  ",
        "bin/search": b"#!/bin/sh\necho found\n",
        "bin/without-heading": b"echo found",
        "notebooks/near.txt": b"near",
        "notebooks/helper.py": READS_BESIDE_ITSELF.format("../data/table.txt").encode(),
        "mine.py": READS_BESIDE_ITSELF.format("notebooks/near.txt").encode(),
    }
    put(files | {"unused.txt": "no"})
    for program in Path("bin").iterdir():
        program.chmod(0o700)
    add_cell("import helper, mine")
    build_and_check("--include", "data", "bin/", "--include", "./notebooks/near.txt")

    assert unpacked("empty", code="import helper, mine") == files
    programs = [name for name in files if os.access(Path("empty", name), os.X_OK)]
    assert programs == ["bin/search", "bin/without-heading"]
    assert subprocess.check_output(["empty/bin/search"]) == b"found\n"


def test_an_included_script_brings_what_it_imports(built):
    files = {"tools/search.py": b"import rules\nimport arckit.plots", "tools/rules.py": b"x = 1\n"}
    put(files | {"tools/other.py": ""})
    build("--include", "tools/search.py")
    assert unpacked("empty") == files
    assert "# ==> plots.py <==" in BUILT.read_text()


def test_a_module_keeps_its_encoding(built):
    put({"mine.py": "# coding: latin-1\nsolve = 'é'\n".encode("latin-1")})
    build("--set", "solver=mine.py:solve")
    unpacked("empty", code="import mine\nassert mine.solve == chr(233)")


@pytest.mark.parametrize("named", ["data", "."])
def test_a_folder_brings_nothing_that_was_not_meant(built, named, tmp_path_factory, capsys):
    secrets = [".env", ".git/config", "kaggle.json", "deep/Kaggle.json", "__pycache__/a.pyc"]
    secrets += ["old/run.json", "old/candidates/a.json", "env/pyvenv.cfg", "Thumbs.db"]
    put({f"data/{name}": "secret" for name in secrets})
    put({".env": "secret", "runs/notes.txt": "secret", "build/notes.txt": "secret"})
    put({"data/table.txt": "table"})
    outside = tmp_path_factory.mktemp("outside")
    put({outside / "key": "secret"})
    links = {"far": outside, "key": outside / "key", "up": "../.env", "token": "kaggle.json"}
    links |= {"git": ".git/config", "here": ".", "loop": "loop", "broken": "gone"}
    links |= {"notes": "../build/notes.txt", "same": "table.txt"}
    for name, target in links.items():
        Path("data", name).symlink_to(target)
    os.mkfifo("data/pipe")

    build_and_check("--include", named)
    assert "Left out data/far, as it is a link that leads outside" in capsys.readouterr().out
    files = unpacked(tmp_path_factory.mktemp("working"))
    files.pop("jupytext.toml", None)
    assert files == {"data/same": b"table", "data/table.txt": b"table"}


def test_what_a_folder_leaves_out_travels_if_it_is_named(built, capsys):
    put({"data/.settings": "", "data/table": "", "build/search": ""})
    build("--include", "data", "data/.settings", "build/search")
    assert carried(capsys) == ["build/search", "data/.settings", "data/table"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "include missing: no such file"),
        ("../other", "not within the entry's folder"),
        ("/usr", "not within the entry's folder"),
        ("C:\\data", "not within the entry's folder"),
        ("kaggle.json", "your Kaggle token"),
        ("build", "building writes it"),
        ("submission.json", "the kernel writes a file of that name"),
        ("runs", "holds no file that travels"),
    ],
)
def test_what_cannot_travel_is_refused_and_not_saved(built, path, cause, capsys):
    put({"kaggle.json": "{}", "submission.json": "{}"})
    assert cause in refusal(f"build --include {path}", capsys)
    assert "include" not in read("kernel-parameters.json")


def test_included_paths_stay_in_force_until_they_are_taken_back(built, capsys):
    put(dict.fromkeys("abc", ""))
    build("--include", str(Path("a").absolute()))
    build("--include", "b", "c", "a")
    assert read("kernel-parameters.json")["include"] == ["a", "b", "c"]
    put({"a": "changed"})
    assert "out of date" in refusal("check", capsys)
    Path("b").unlink()
    assert "`--unset b` takes it back" in refusal("build", capsys)
    for options, left in [("--unset", "./b"), "ac"], [("--include", "", "c"), "c"]:
        build(*options)
        assert carried(capsys) == list(left)
    build("--unset", "include")
    assert carried(capsys) == []
    change_json("kernel-parameters.json", {"include": "a"})
    assert "include must be a list" in refusal("build", capsys)


def test_datasets_stay_attached_until_they_are_taken_back(built, capsys):
    def attached(*options):
        build_and_check(*options)
        return read("kernel-metadata.json")["dataset_sources"]

    assert attached("--dataset", "a/one", "b/two") == ["a/one", "b/two"]
    assert attached("--dataset", "a/one/3", "--evaluate") == ["b/two", "a/one/3"]
    assert len(read(EVALUATION.with_name("kernel-metadata.json"))["dataset_sources"]) == 2
    assert attached("--unset", "a/one") == ["b/two"]
    assert attached("--dataset", "") == []
    assert "expected OWNER/SLUG" in refusal("build --dataset tables", capsys)


def test_the_built_notebook_replaces_no_included_file_of_the_users(built):
    put({"table.txt": "one\r\n"})
    build("--include", "table.txt")
    assert unpack(".").returncode == 0
    assert Path("table.txt").read_bytes() == b"one\r\n"
    put({"table.txt": "two"})
    assert "table.txt: differs from this notebook's copy" in unpack(".").stderr


def real_code():
    """These are our own sources as comments, and a table."""
    sources = b"".join(path.read_bytes() for path in sorted(ROOT.glob("arckit/[lr]*/*.py")))
    return b"".join(b"# " + line + b"\n" for line in sources.splitlines()) + random_code(60_000)


def random_code(size=330_000):
    return b"TABLE = '''" + base64.b85encode(NOISE[:size]) + b"'''\n"


@pytest.mark.parametrize(
    "make_code", [real_code, pytest.param(random_code, marks=pytest.mark.slow)]
)
def test_400_kb_of_own_code_fits_with_every_solver(built, make_code):
    code = make_code() + b"solve = None\n"
    assert len(code) > 400_000
    put({"mine.py": code})
    stages = [{}, {"preset": "hrm"}, {"settings": {"solver": "mine.py:solve"}}]
    build("--stages", write("stages.json", stages), "--evaluate")
    for notebook in (BUILT, EVALUATION):
        assert len(json.dumps(read(notebook))) < 1_000_000
        ours = "import arckit.run.staged\nassert arckit.__file__.startswith(str(_library))"
        assert unpacked(notebook.stem, notebook, ours) == {"mine.py": code}


def test_the_library_stays_readable_while_packing_the_users_code_is_enough(built):
    put({"mine.py": "solve = None\n" + "# A comment.\n" * 50_000})
    build_and_check("--set", "solver=mine.py:solve")
    headings = [cell.splitlines()[0] for cell in source_cells()]
    assert {"%%source arckit/run/", "%%packed own"} <= set(headings)


@pytest.mark.parametrize("size", [800_000, 10**10])
def test_too_much_is_refused_with_the_sizes_and_the_way_out(built, size, capsys):
    before = BUILT.read_bytes()
    put({"data/small.txt": "x", "data/weights.bin": NOISE[:800_000]})
    os.truncate("data/weights.bin", size)
    message = refusal("build --include data", capsys)
    assert f"data/weights.bin ({size:,} bytes)" in message
    assert "takes under 1,000,000" in message
    assert "--dataset OWNER/SLUG" in message
    assert BUILT.read_bytes() == before


def test_the_size_counts_the_escapes_of_kaggles_client(built, capsys):
    add_cell("# " + "é" * 200_000)
    assert "the notebook's cells (40" in refusal("build", capsys)
