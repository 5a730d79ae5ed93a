import shutil
from pathlib import Path

import pytest
from entries import change_json, refusal
from helpers import read, write

import arckit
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


def test_an_adapter_goes_up_only_with_its_base_model(capsys):
    settings = {"train.lora_rank": 4, "model.dtype": "float16"}
    model = arckit.load_model(settings=settings)
    model.add_adapter()
    model.save("tuned")
    command = ["kaggle", "model", "tuned", "--owner", "me"]
    assert main(command) == 0 and "tuned --dir-mode zip" in capsys.readouterr().out
    Path("tuned/base").rename("elsewhere")
    config = read("tuned/adapter_config.json") | {"base_model_name_or_path": "elsewhere"}
    write("tuned/adapter_config.json", config)
    assert main(command) == 2 and "base model would stay behind" in capsys.readouterr().err
