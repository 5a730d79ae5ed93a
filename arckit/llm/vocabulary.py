"""Cutting a pretrained model's vocabulary down to a format's."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from arckit.format import BOS, EOS, PAD, Format
from arckit.support.errors import InputError

_SPECIAL = {"bos_token": BOS, "eos_token": EOS, "pad_token": PAD}


def special_ids(format: Format) -> dict[str, Any]:
    return {f"{role}_id": format.ids.get(token) for role, token in _SPECIAL.items()}


def make_tokenizer(format: Format) -> Any:
    """A new tokenizer, for other tools to use: one cut in place gets its old tokens back."""
    core = Tokenizer(models.WordLevel(format.ids))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=core, **_SPECIAL)


def keep_rows(network: Any, rows: list[int], format: Format) -> None:
    """Of the embedding and the head, in place. Tied, the two could not be trained and merged."""
    embedding, head = network.get_input_embeddings(), network.get_output_embeddings()
    for module in (embedding, head):
        for name, parameter in list(module.named_parameters()):
            setattr(module, name, torch.nn.Parameter(parameter.data[rows]))
    embedding.num_embeddings = head.out_features = len(rows)
    embedding.padding_idx = format.ids.get(PAD)
    network.config.update({"vocab_size": len(rows), "tie_word_embeddings": False})
    network.config.update(special_ids(format))
    network.generation_config = type(network.generation_config)(**special_ids(format))
    network.all_tied_weights_keys = {}


def base_ids(folder: Path, format: Format) -> list[int]:
    """Where an ordinary model has our tokens."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    known = tokenizer.get_vocab()
    for role, token in _SPECIAL.items():
        known[token] = known.get(getattr(tokenizer, role) or tokenizer.eos_token, 0)

    def base_id(token: str) -> int:
        if token in known:
            return int(known[token])
        # Spelt another way there, as a newline often is. A word-start piece may come first.
        if pieces := tokenizer.encode(token, add_special_tokens=False):
            return int(pieces[-1])
        raise InputError(f"{folder}: the tokenizer has no token for {token!r}")

    return [base_id(token) for token in format.vocabulary]
