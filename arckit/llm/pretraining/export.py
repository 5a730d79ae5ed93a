"""Writing a trained model as a folder that `solve` and Kaggle take."""

import gc
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from arckit.config import LoopConfig
from arckit.llm.backends import plain
from arckit.llm.description import PAIRS, Fingerprints
from arckit.llm.model_files import CARD
from arckit.llm.transformer import Transformer, fit_to_format
from arckit.llm.vocabulary import make_tokenizer
from arckit.neural.checkpoints import restore, snapshot
from arckit.neural.devices import best_device
from arckit.support.errors import if_out_of_memory


def save(model: Transformer, folder: Path, pairs: Fingerprints = np.empty(0, np.uint64)) -> None:
    """Of a model without adapters."""
    (folder / CARD).unlink(missing_ok=True)
    model.network.save_pretrained(folder)
    make_tokenizer(model.card.format).save_pretrained(folder)
    np.save(folder / PAIRS, pairs)
    model.card.save(folder)  # last, because the card marks the folder as whole


@if_out_of_memory("too little memory to export, which takes 2 bytes a parameter on the CPU")
def export(
    model: Transformer, base: Path | None, config: LoopConfig, pairs: Fingerprints, out: Path
) -> None:
    """Uses up `model`. Writes `out/model`, and `out/model-16bit` too if the model is in 4 bits."""
    final, full = out / "model", out / ("model-16bit" if model.quantization else "model")
    if base and config.lora_rank and (model.quantization or model.dtype == torch.bfloat16):
        # NF4 would round the update away and bfloat16 part of it, so it moves to float16 weights.
        trained, model.network = snapshot(model.trainable), None
        _free_memory()
        network = plain.load_on(torch.device("cpu"), base, False, torch.float16)
        fit_to_format(network, base, model.card.format)
        model = Transformer(network, model.card, plain, torch.float16)
        model.adapt(replace(config, compile=False), seed=0)
        restore(model.trainable, trained)
    if config.lora_rank:
        model.network = model.network.merge_and_unload()
    model.network.to(torch.float32 if model.dtype == torch.float32 else torch.float16)
    save(model, full, pairs)
    if full != final:
        model.network = network = None
        _free_memory()
        model.network = plain.load_on(best_device(), full, True, torch.float16)
        save(model, final, pairs)


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
