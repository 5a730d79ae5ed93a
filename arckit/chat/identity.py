"""Find the files on this machine that a chat model's replies depend on.

A model that lies here is known by the content of its files, and not by their names or times. New
weights therefore never get old replies, and a copy of a model keeps its cache.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from arckit.config import PromptingConfig
from arckit.support.files import cache_folder, content_hash, read_json
from arckit.support.seeds import stable_hash

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")
# A path may be a part of a word, as in `--lora=a.gguf,b.gguf` or `sh -c "python server.py"`.
_SEPARATORS = re.compile(r"""[\s=,:;&"']+""")


def dependencies(model: str, config: PromptingConfig) -> list[Path]:
    """Return the files and folders of the model, and those that its server's command names."""
    return [*_served_files(model, config), *command_files(model, config).values()]


def hash_ahead(model: str, config: PromptingConfig) -> None:
    """Read the weights once for all workers, which would each be silent for as long."""
    _hashes(dependencies(model, config))


def local_identity(model: str) -> object:
    """Return the identity of a model that transformers loads into this process."""
    return "transformers", _hashes(_model_files(model)) or model


def endpoint_identity(model: str, config: PromptingConfig) -> object:
    """Return the identity of a served model. If it lies elsewhere, we know only its name."""
    weights = _hashes(_served_files(model, config)) or model
    if not config.server:
        return config.endpoint, weights
    # The command stands for our own server, whose port varies.
    hashes = {name: content_hash(path) for name, path in command_files(model, config).items()}
    command = [hashes.get(word, word) for word in shlex.split(config.server)]
    return command, list(hashes.values()), weights


def command_files(model: str, config: PromptingConfig) -> dict[str, Path]:
    """Return what the server's command names and the server reads, by its name in the command."""
    found = {}
    for index, name in enumerate(names_in_command(model, config)):
        is_program = index == 0
        path = find_program(name) if is_program else _find_argument(name)
        if path and not _output_mark(path).exists():
            found[name] = path
    return found


def names_in_command(model: str, config: PromptingConfig) -> list[str]:
    """Return all in the server's command that may be a path, beginning with the program."""
    names = []
    for word in shlex.split(config.server):
        names += [word, *_SEPARATORS.split(word)]
    return [name.replace("{model}", model) for name in names if name not in ("", "{model}")]


def mark_as_output(path: Path) -> None:
    """Remember that a server made this file or folder, so that its changes do not count."""
    mark = _output_mark(path)
    with suppress(OSError):  # without the mark, replies are only asked for again
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def search_path() -> str:
    """Return `PATH` with our own environment's programs, even if it has not been activated."""
    own_programs = Path(sys.executable).parent
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(own_programs)])


def find_program(name: str) -> Path | None:
    found = shutil.which(name, path=search_path())
    return Path(found).absolute() if found else None


def find_path(name: str) -> Path | None:
    """Return the file or folder with this name, if the text is the name of one."""
    with suppress(OSError, RuntimeError):  # it is too long, or `~` is followed by no user's name
        path = Path(name).expanduser()
        if path.is_file() or path.is_dir():
            return path.absolute()
    return None


def _served_files(model: str, config: PromptingConfig) -> list[Path]:
    host = urlsplit(config.endpoint).hostname
    is_elsewhere = host and not _LOOPBACK.fullmatch(host)
    return [] if is_elsewhere else _model_files(model)


def _model_files(model: str) -> list[Path]:
    """Return the model's file or folder. An adapter's replies also depend on its base model."""
    path = find_path(model) or _find_revisions(model)
    if not path:
        return []
    adapter = path / "adapter_config.json"
    base = read_json(adapter).get("base_model_name_or_path") if adapter.is_file() else None
    base_path = base and (find_path(base) or _find_revisions(base))
    return [path, base_path] if base_path else [path]


def _find_revisions(hub_name: str) -> Path | None:
    """Return the folder in which the hub's local cache notes the model's current revisions."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = hub_name.partition("@")[0].replace("/", "--")
    return find_path(f"{HF_HUB_CACHE}/models--{repository}/refs")


def _find_argument(name: str) -> Path | None:
    """Return what a server would read for this argument: a path, a module or a hub model."""
    module = f"{name.replace('.', '/')}.py"
    path = find_path(name) or find_path(module) or _find_revisions(name)
    # A folder such as `.` is a place to work in, which changes with every run.
    if path and Path.cwd().is_relative_to(path.resolve()):
        return None
    return path


def _output_mark(path: Path) -> Path:
    return cache_folder() / "server-outputs" / stable_hash(str(path.resolve()))


def _hashes(paths: Iterable[Path]) -> list[str]:
    return [content_hash(path) for path in paths]
