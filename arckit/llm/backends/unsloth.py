"""unsloth, whose kernels train faster and in less memory on a GPU."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from arckit.config import LoopConfig
from arckit.format import Format
from arckit.llm.architectures import check_weights
from arckit.neural.devices import best_device
from arckit.support.adapters import without_adapter
from arckit.support.errors import InputError
from arckit.support.files import read_json

# Importing writes a cache, by default into the working directory, where processes tear it.
_scratch = TemporaryDirectory(prefix="arckit-unsloth-")
os.environ.setdefault("UNSLOTH_COMPILE_LOCATION", _scratch.name)
os.environ["UNSLOTH_DISABLE_STATISTICS"] = "1"

try:
    from unsloth import FastLanguageModel
except Exception as error:  # it raises many kinds on a machine that it does not suit
    cause = str(error).partition("\n")[0]
    advice = "set model.backend=transformers"
    raise InputError(f"unsloth does not import ({cause}); {advice}") from error

from transformers import AutoModelForCausalLM  # noqa: E402

from arckit.llm.vocabulary import make_tokenizer  # noqa: E402

NAME = "unsloth"


def load(folder: Path, format: Format, nf4: bool, dtype: torch.dtype, limit: int) -> Any:
    config = read_json(folder / "config.json")
    # unsloth cuts a longer input without an error, and past this length it rescales positions.
    most = config.get("max_position_embeddings", limit)
    if limit > most:
        raise InputError(f"setting train.max_tokens: unsloth takes at most {most} for {folder}")
    # A longer tokenizer, or one without a pad token, would make it add rows to the embedding.
    tokenizer = Path(_scratch.name, "tokenizer")
    make_tokenizer(format).save_pretrained(tokenizer)
    with _checking_weights(folder), without_adapter(folder) as source:
        network, _ = FastLanguageModel.from_pretrained(
            model_name=str(source),
            tokenizer_name=str(tokenizer),
            max_seq_length=limit,
            dtype=dtype,
            load_in_4bit=nf4 or "quantization_config" in config,
            device_map={"": best_device().index if torch.cuda.is_available() else "cpu"},
            use_exact_model_name=True,
            fix_tokenizer=False,
            offload_embedding=False,  # our decoder reads that weight on the GPU
            use_gradient_checkpointing=True,  # its default, "unsloth", writes into the model folder
            local_files_only=True,
        )
    return network


def _checking_weights(folder: Path) -> AbstractContextManager[object]:
    """unsloth drops what transformers says of missing weights, so we listen in between."""
    load: Any = AutoModelForCausalLM.from_pretrained

    def checked(*arguments: Any, **options: Any) -> Any:
        options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
        network, loading_info = load(*arguments, **options)
        check_weights(folder, loading_info)
        return network

    return patch.object(AutoModelForCausalLM, "from_pretrained", checked)


def add_lora(network: Any, lora: dict[str, Any], config: LoopConfig) -> Any:
    # Unless told otherwise it compiles each layer within a step, again for each shape of batch.
    os.environ["UNSLOTH_BLOCK_COMPILE"] = "1" if config.compile else "0"
    checkpointing = config.gradient_checkpointing
    options = {"use_gradient_checkpointing": checkpointing, "random_state": torch.initial_seed()}
    adapted = FastLanguageModel.get_peft_model(network, **lora, **options)
    FastLanguageModel.for_training(adapted, use_gradient_checkpointing=checkpointing)
    return adapted
