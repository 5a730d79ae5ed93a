"""Cutting a pretrained model's vocabulary down to a format's."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from arckit.format import PAD, Format
from arckit.llm.model_files import is_base
from arckit.llm.released import SPECIAL_TOKENS
from arckit.support.errors import InputError


def special_ids(format: Format) -> dict[str, Any]:
    return {f"{role}_id": format.ids.get(token) for role, token in SPECIAL_TOKENS.items()}


def make_tokenizer(format: Format) -> Any:
    """Make a new tokenizer for other tools, as one that is cut in place gets its tokens back."""
    core = Tokenizer(models.WordLevel(format.ids))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=core, **SPECIAL_TOKENS)


def fit_to_format(network: Any, folder: Path, format: Format) -> None:
    """Keep our tokens' rows of the embedding and the head, untied so that both can be merged."""
    rows = _base_ids(folder, format) if is_base(folder) else list(range(len(format.vocabulary)))
    embedding = network.get_input_embeddings()
    head = network.get_output_embeddings()
    for module in (embedding, head):
        for name, parameter in list(module.named_parameters()):
            setattr(module, name, torch.nn.Parameter(parameter.data[rows]))
    embedding.num_embeddings = head.out_features = len(rows)
    embedding.padding_idx = format.ids.get(PAD)
    network.config.update({"vocab_size": len(rows), "tie_word_embeddings": False})
    network.config.update(special_ids(format))
    network.generation_config = type(network.generation_config)(**special_ids(format))
    network.all_tied_weights_keys = {}


def _base_ids(folder: Path, format: Format) -> list[int]:
    """Return the ids that our tokens have in an ordinary model."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    known = tokenizer.get_vocab()
    for role, token in SPECIAL_TOKENS.items():
        known[token] = known.get(getattr(tokenizer, role) or tokenizer.eos_token, 0)
    for token in format.vocabulary:
        if token not in known:
            # It is spelt another way there, as a newline is. A word-start piece may come first.
            pieces = tokenizer.encode(token, add_special_tokens=False)
            if not pieces:
                raise InputError(f"{folder}: the tokenizer has no token for {token!r}")
            known[token] = pieces[-1]
    return [known[token] for token in format.vocabulary]
