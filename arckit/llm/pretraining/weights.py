"""Where pre-training's weights come from, and how they become a folder that `solve` takes."""

import gc
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from arckit.llm.description import Fingerprints
from arckit.llm.forward import Forward
from arckit.llm.model_files import CARD, Card
from arckit.llm.network import load_network, make_trainable, torch_seed
from arckit.llm.pretraining.recipes import Recipe
from arckit.neural.checkpoints import Weights, restore
from arckit.neural.devices import best_device, compute_dtype
from arckit.support.errors import if_out_of_memory

MODEL = "model"
MODEL_IN_16_BITS = "model-16bit"


def starting_point(base: Path | None, backend: ModuleType, recipe: Recipe, seed: int) -> Forward:
    """Load the base model, or draw random weights, and make the network ready to train."""
    if base:
        network, _ = load_network(base, recipe.format, backend, recipe.model, recipe.train)
    else:
        network = _random_llama(recipe, seed).to(best_device())
    dtype = compute_dtype(recipe.model)
    return make_trainable(network, recipe.format, backend, dtype, recipe.train, seed)


def _random_llama(recipe: Recipe, seed: int) -> Any:
    import transformers  # only after the backend has been chosen

    from arckit.llm.vocabulary import special_ids

    shape: dict[str, Any] = {
        "vocab_size": len(recipe.format.vocabulary),
        "hidden_size": recipe.shape.width,
        "intermediate_size": 3 * recipe.shape.width,
        "num_hidden_layers": recipe.shape.layers,
        "num_attention_heads": recipe.shape.heads,
        "attention_bias": recipe.shape.attention_bias,
        "max_position_embeddings": 32768,
    }
    config = transformers.LlamaConfig(**shape, **special_ids(recipe.format))
    with torch_seed(seed, "weights"):
        return transformers.AutoModelForCausalLM.from_config(config).eval()


@if_out_of_memory("too little memory to export, which takes 2 bytes a parameter on the CPU")
def export(
    trained: Weights,
    base: Path | None,
    recipe: Recipe,
    seed: int,
    card: Card,
    pairs: Fingerprints,
    out: Path,
) -> None:
    """Write `out/model`, and `out/model-16bit` too if the former is in 4 bits."""
    from arckit.llm.backends import plain

    _free_memory()
    network = _merged(trained, base, recipe, seed)
    if not (base and recipe.model.nf4):
        _save(network, card, pairs, out / MODEL)
        return
    _save(network, card, pairs, out / MODEL_IN_16_BITS)
    del network
    _free_memory()
    quantized = plain.load_on(best_device(), out / MODEL_IN_16_BITS, nf4=True, dtype=torch.float16)
    _save(quantized, card, pairs, out / MODEL)


def _merged(trained: Weights, base: Path | None, recipe: Recipe, seed: int) -> Any:
    """Put the trained weights into a new copy of the starting point, on the CPU."""
    from arckit.llm.backends import plain
    from arckit.llm.vocabulary import fit_to_format

    # NF4 would round the update away and bfloat16 part of it, so it goes into float16 weights.
    is_exact = compute_dtype(recipe.model) == torch.float32 and not (base and recipe.model.nf4)
    dtype = torch.float32 if is_exact else torch.float16
    if base:
        network = plain.load_on(torch.device("cpu"), base, nf4=False, dtype=dtype)
        fit_to_format(network, base, recipe.format)
    else:
        network = _random_llama(recipe, seed)
    config = replace(recipe.train, compile=False)
    forward = make_trainable(network, recipe.format, plain, dtype, config, seed)
    restore(forward.weights, trained)
    network = forward.network.merge_and_unload() if config.lora_rank else forward.network
    return network.to(dtype)


def _save(network: Any, card: Card, pairs: Fingerprints, folder: Path) -> None:
    from arckit.llm.saving import describe_model

    (folder / CARD).unlink(missing_ok=True)
    network.save_pretrained(folder)
    describe_model(card, pairs, folder)


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
