"""Our decoder runs these architectures, and a model that asks for more is refused."""

from pathlib import Path
from typing import Any

from arckit.support.errors import InputError

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_ROPES = ("default", "linear", "llama3", "yarn")  # those that do not depend on the length


def check_config(config: Any, path: Path) -> None:
    """Refuse the content of a `config.json` that our decoder would run wrongly."""
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind not in ARCHITECTURES:
        raise InputError(f"{path}: model_type is {kind}; we run {', '.join(ARCHITECTURES)}")
    try:
        setting = _unimplemented_setting(config)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path}: a setting has the wrong type ({error})") from None
    if setting:
        raise InputError(f"{path}: {setting}, which our decoder does not implement")


def check_weights(folder: Path, loading_info: dict[str, Any]) -> None:
    """Refuse missing weights, which transformers would fill with random numbers."""
    misfits = [*loading_info["missing_keys"], *loading_info["unexpected_keys"]]
    misfits += [name for name, *_ in loading_info["mismatched_keys"]]
    if misfits:
        raise InputError(f"{folder}: the weights do not fit config.json, first at {min(misfits)}")


def _unimplemented_setting(config: dict[str, Any]) -> str | None:
    window = config.get("sliding_window", 4096)  # transformers' default
    slides = config["model_type"] == "mistral" or config.get("use_sliding_window")
    if slides and window and window < config.get("max_position_embeddings", window + 1):
        return f"sliding_window is {window}"
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling not in _ROPES:
        return f"rope_type is {scaling}"
    share = (config | rope).get("partial_rotary_factor")
    if share not in (None, 1):
        return f"partial_rotary_factor is {share}"
    quantization = config.get("quantization_config")
    if quantization and not quantization.get("load_in_4bit"):
        return f"quantization_config is {quantization.get('quant_method')} without load_in_4bit"
    return None
