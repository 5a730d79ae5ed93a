"""Cached replies follow the content of a model and of its server's files."""

import os
import shutil
from pathlib import Path

import pytest
from chatting import TASKS, completion
from helpers import write

from arckit import InputError
from arckit.chat import identity
from arckit.chat.identity import dependencies, endpoint_identity
from arckit.config import PromptingConfig
from arckit.support import files

LOOPBACK = PromptingConfig(endpoint="http://localhost:8000/v1")
OWN_SERVER = PromptingConfig(server="sh serve.sh {model} {port}")


@pytest.mark.parametrize("config", [LOOPBACK, OWN_SERVER], ids=["loopback", "own server"])
@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("model.gguf", "model.gguf"),
        ("model", "model/q4/weights.gguf"),
        ("model", "model/chat_template.jinja"),
    ],
)
def test_only_the_content_of_the_models_files_counts(config, model, file):
    write(file, "old")
    before = endpoint_identity(model, config)
    assert dependencies(model, config)[0] == Path(model).absolute()

    os.utime(file, (0, 0))
    copy = shutil.copytree if Path(model).is_dir() else shutil.copy
    copy(model, "copy")
    assert endpoint_identity(model, config) == endpoint_identity("copy", config) == before

    write(file, "new")
    os.utime(file, (0, 0))
    assert endpoint_identity(model, config) != before


def test_large_weights_are_read_once_and_every_byte_counts(monkeypatch):
    def counted_digest(*arguments):
        reads.append(arguments)
        return file_digest(*arguments)

    reads = []
    file_digest = files.hashlib.file_digest
    monkeypatch.setattr(files.hashlib, "file_digest", counted_digest)
    monkeypatch.setattr(files, "_SLOW_TO_HASH", 100)
    weights = Path("weights")
    weights.write_bytes(bytes(1000))
    before = endpoint_identity("weights", LOOPBACK)
    assert endpoint_identity("weights", LOOPBACK) == before
    assert len(reads) == 1

    os.utime(weights, (0, 0))
    assert endpoint_identity("weights", LOOPBACK) == before
    weights.write_bytes(bytes(999) + b"1")
    assert endpoint_identity("weights", LOOPBACK) != before


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("sh serve.sh", "serve.sh"),
        ("./serve.sh", "serve.sh"),
        ("sh 'my server.sh'", "my server.sh"),
        ("sh -c 'exec python serve.py $0'", "serve.py"),
        ("python -m tools.serve", "tools/serve.py"),
        ("sh --chat-template=chat.jinja", "chat.jinja"),
        ("sh --lora-modules mine=adapter", "adapter/weights"),
        ("sh --model {model}.gguf", "m.gguf"),
    ],
)
def test_what_the_servers_command_names_counts(command, file):
    config = PromptingConfig(server=f"{command} {{port}}")
    write(file, "old")
    Path(file).chmod(0o700)
    before = endpoint_identity("m", config)
    os.utime(file, (0, 0))
    assert endpoint_identity("m", config) == before
    write(file, "new")
    assert endpoint_identity("m", config) != before
    assert any(Path(file).absolute().is_relative_to(path) for path in dependencies("m", config))


def test_the_working_folder_and_long_arguments_are_no_files_of_the_server():
    config = PromptingConfig(server=f"sh --directory . --template {'x' * 5000} ~nobody.x {{port}}")
    before = endpoint_identity("m", config)
    write("notes.json", "new")
    assert endpoint_identity("m", config) == before


@pytest.mark.parametrize(
    ("model", "config"),
    [
        ("owner/name", LOOPBACK),
        ("owner/name", OWN_SERVER),
        ("alias", PromptingConfig(server="sh owner/name --served-model-name {model} {port}")),
    ],
)
def test_a_new_revision_in_the_hubs_cache_counts(model, config, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    revision = tmp_path / "hub/models--owner--name/refs/main"
    write(revision, "first")
    before = (endpoint_identity(model, config), identity.local_identity("owner/name"))
    write(revision, "second")
    assert endpoint_identity(model, config) != before[0]
    assert identity.local_identity("owner/name") != before[1]
    assert revision.parent in dependencies(model, config)


def test_an_adapters_base_model_counts():
    write("adapter/adapter_config.json", {"base_model_name_or_path": "base"})
    write("base/weights", "old")
    before = endpoint_identity("adapter", LOOPBACK)
    write("base/weights", "new")
    assert endpoint_identity("adapter", LOOPBACK) != before


def test_a_model_on_another_machine_is_known_by_its_name_alone():
    write("m/weights", "of no concern")
    config = PromptingConfig(endpoint="https://chat.invalid/v1")
    assert endpoint_identity("m", config) == ("https://chat.invalid/v1", "m")
    assert dependencies("m", config) == []


def test_new_weights_get_new_replies_and_a_folder_of_their_own(server, solve):
    write("model/weights", "good")
    first = solve(model="model", out=None)
    os.utime("model/weights", (0, 0))
    assert solve(model="model", out=None).folder == first.folder
    assert first.score == 1 and len(server.asked) == len(TASKS)

    write("model/weights", "bad")
    server.otherwise = completion("9")
    second = solve(model="model", out=None)
    assert second.score == 0 and second.folder != first.folder
    with pytest.raises(InputError, match="model"):
        solve(model="model", out=first.folder)
