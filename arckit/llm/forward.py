"""The forward pass of training, which recomputes only what the free memory requires.

A layer can keep all its activations for the backward pass, or only the results of its matrix
products, or only its input. The first is fastest. The second repeats the cheap elementwise work,
and takes about half the memory. The third repeats the whole layer but for its last product.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding
from torch.utils.checkpoint import checkpoint

from arckit.format import Example, Format
from arckit.llm.attention import causal_attention
from arckit.llm.layers import Layer, Shortcuts, decoder_block, rms_norm
from arckit.llm.linear import Projection, project
from arckit.llm.rope import Rope
from arckit.neural.devices import upload

_LENGTH_STEP = 16  # tokens; a CPU compiles its products anew for every length that it meets


class Recompute(NamedTuple):
    elementwise: bool = False  # in every layer
    layers: int = 0  # that are recomputed whole, counted from the first that trains


class KeptValues(NamedTuple):
    """These count the values that one layer keeps for each token, for the backward pass."""

    everything: int
    lean: int  # if the elementwise work is repeated, as far as the pass can do that
    recomputed: int  # if the whole layer is


@dataclass(frozen=True)
class Forward:
    """This runs whole sequences through a network, with gradients."""

    network: Any
    format: Format
    dtype: torch.dtype  # to compute in; weights that train may be more precise
    is_stock: bool = False  # it takes the network's own forward pass rather than ours
    is_fused: bool = False  # that pass has unsloth's kernels, which keep fewer activations

    @cached_property
    def weights(self) -> dict[str, torch.nn.Parameter]:
        """These are the weights that train."""
        return {name: w for name, w in self.network.named_parameters() if w.requires_grad}

    @cached_property
    def trained_layers(self) -> list[Any]:
        layers = self.network.get_decoder().layers
        return [layer for layer in layers if any(w.requires_grad for w in layer.parameters())]

    @cached_property
    def kept_values(self) -> KeptValues:
        config = self.network.config
        width = config.hidden_size
        first = self.network.get_decoder().layers[0].self_attn
        heads = config.num_attention_heads * first.head_dim
        attention = (6 if config.model_type == "qwen3" else 4) * heads
        products = 2 * width + 2 * config.intermediate_size + attention
        everything = products + 4 * width + 2 * config.intermediate_size
        if self.is_fused:
            # With a bias, unsloth leaves q, k and v to peft, which copies the input for each.
            inputs = 2 if first.q_proj.bias is None else 4
            return KeptValues(everything, products + inputs * width, width)
        return KeptValues(everything, everything if self.is_stock else products, width)

    def plan_recomputation(self, tokens: int, memory: float) -> Recompute:
        """Return the least that fits a pass over so many tokens into so many bytes."""
        layers = len(self.trained_layers)
        everything, lean, recomputed = self.kept_values
        backward_pass = 2 * everything
        room = memory / tokens / self.dtype.itemsize - backward_pass
        if layers * everything <= room:
            return Recompute()
        needed = math.ceil((layers * lean - room) / (lean - recomputed))
        return Recompute(True, min(max(needed, 0), layers))

    def summed_loss(self, batch: Sequence[Example], plan: Recompute = Recompute()) -> Tensor:
        """Sum the loss of each token, times its weight."""
        learn = np.concatenate([example.learn[1:] for example in batch], dtype=np.float32)
        weights = upload(learn[learn != 0], self.network.device)
        return cross_entropy(*self.predictions(batch, plan), reduction="none") @ weights

    def predictions(
        self, batch: Sequence[Example], plan: Recompute = Recompute()
    ) -> tuple[Tensor, Tensor]:
        """Return the logits for each token that carries loss, and those tokens."""
        longest = max(len(example.tokens) for example in batch)
        table = np.zeros((3, len(batch), longest + -longest % _LENGTH_STEP), np.int64)
        table[0] = self.format.eos  # padding is on the right, and so needs no mask
        for row, (ids, places, learn) in enumerate(batch):
            table[:, row, : len(ids)] = ids, places, np.not_equal(learn, 0)
        table[2, :, 0] = 0  # nothing predicts the first token
        tokens, positions = upload(table[:2], self.network.device)
        targets = upload(np.flatnonzero(table[2]), self.network.device)
        run = self._stock_pass if self.is_stock else self._own_pass
        return run(tokens, positions, targets - 1, plan).float(), tokens.flatten()[targets]

    def _stock_pass(self, tokens: Tensor, positions: Tensor, read: Tensor, plan: Recompute) -> Any:
        for index, layer in enumerate(self.trained_layers):
            layer.gradient_checkpointing = index < plan.layers
        layout = {}
        if not self.format.is_sequential:
            # Without a mask, transformers takes each jump for the start of another sequence.
            layout = {"position_ids": positions, "attention_mask": torch.ones_like(tokens)}
        with torch.autocast(tokens.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(tokens, use_cache=False, **layout).logits.flatten(0, 1)[read]

    def _own_pass(self, tokens: Tensor, positions: Tensor, read: Tensor, plan: Recompute) -> Any:
        body = self.network.get_decoder()
        rope = Rope.at(positions, body.rotary_emb, self.dtype)
        # The first layer works on the few rows of the vocabulary, and then looks the tokens up.
        x = body.embed_tokens.weight
        inputs: Tensor | None = tokens.flatten()
        if self.dtype != torch.float32:  # gradients that are summed by token could overflow 16 bits
            x = embedding(tokens.flatten(), x).to(self.dtype)
            inputs = None
        for module in body.layers:
            outputs = read if module is body.layers[-1] else None
            shortcuts = Shortcuts(inputs=inputs, outputs=outputs, keep=not plan.elementwise)
            block = _block(Layer(module), rope, shortcuts)
            is_recomputed = module in self.trained_layers[: plan.layers]
            x = checkpoint(block, x, use_reentrant=False) if is_recomputed else block(x)
            inputs = None
        head = Projection([self.network.get_output_embeddings()])
        norm = partial(rms_norm, epsilon=body.norm.variance_epsilon)
        return project(head, norm, x, body.norm.weight)[0]


def _block(layer: Layer, rope: Rope, shortcuts: Shortcuts) -> Callable[[Tensor], Tensor]:
    attend = partial(causal_attention, read=shortcuts.outputs, keep=shortcuts.keep)

    def run(x: Tensor) -> Tensor:
        nonlocal shortcuts
        this_time = shortcuts
        shortcuts = shortcuts._replace(is_read=False)  # a second call is a recomputation
        return decoder_block(layer, x, rope, attend, this_time)

    return run
