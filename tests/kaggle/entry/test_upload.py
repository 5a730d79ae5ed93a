import shutil
from pathlib import Path

import pytest
from entries import change_json, refusal
from helpers import read, write

from arckit.cli import main
from arckit.llm.model_files import STARTER


def test_model_metadata(built, capsys):
    shutil.copytree(STARTER, "my model")
    assert main(["kaggle", "model", "my model", "--slug", "mine"]) == 0
    assert "my model'\narckit kaggle push --model someone/mine/Trans" in capsys.readouterr().out
    assert read("my model/model-metadata.json")["isPrivate"]
    assert main(["kaggle", "model", "my model", "--slug", "mine", "--owner", "AnOther"]) == 0
    assert read("my model/model-metadata.json")["ownerSlug"] == "another"
    for names in ("--slug a--b", "--slug mine-", "--owner a.b", "--owner _a"):
        assert main(["kaggle", "model", "my model", *names.split()]) == 2
    assert read("my model/model-instance-metadata.json")["modelSlug"] == "mine"


@pytest.mark.parametrize("name", ["model-metadata.json", "model-instance-metadata.json"])
def test_the_users_metadata_is_kept(name, capsys):
    shutil.copytree(STARTER, "model")
    path = Path(write(f"model/{name}", {"title": "Mine"}))
    assert f"{path}: is not arckit's" in refusal("model model --owner someone", capsys)
    assert list(Path("model").glob("model-*")) == [path]

    path.unlink()
    assert main(["kaggle", "model", "model", "--owner", "someone"]) == 0
    change_json(path, {"licenseName": "MIT"})
    assert f"{path}: was edited" in refusal("model model --owner someone", capsys)
    assert read(path)["licenseName"] == "MIT"
