"""The network and its loss. A fast stack L and a slow stack H take turns on two states."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from arckit.config import HrmConfig, HrmShape
from arckit.hrm.canvas import PADDING, VOCABULARY

_TRUNCATED_DEVIATION = 0.8796  # of a standard normal that is cut off at two
_NEVER_HALT = -5  # the halting logits at the start
_binary_loss = partial(functional.binary_cross_entropy_with_logits, reduction="none")


class Step(NamedTuple):
    states: Tensor  # [batch, 2, 1 + cells, width]: H and L, detached
    logits: Tensor  # [batch, cells, vocabulary]
    halt: Tensor  # [batch] logits, like q_continue
    q_continue: Tensor


class Block(nn.Module):
    def __init__(self, shape: HrmShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.qkv = nn.Linear(shape.width, 3 * shape.width, bias=False)
        self.out = nn.Linear(shape.width, shape.width, bias=False)
        self.gate_up = nn.Linear(shape.width, 2 * shape.mlp_width, bias=False)
        self.down = nn.Linear(shape.mlp_width, shape.width, bias=False)

    def forward(self, x: Tensor, rotation: Tensor) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = qkv  # [batch, heads, positions, head width]
        queries, keys = _rotate(queries, rotation), _rotate(keys, rotation)
        mixed = functional.scaled_dot_product_attention(queries, keys, values)
        x = _norm(x + self.out(mixed.transpose(1, 2).flatten(2)))
        gate, up = self.gate_up(x).chunk(2, -1)
        return _norm(x + self.down(functional.silu(gate) * up))


class Stack(nn.ModuleList):
    def forward(self, x: Tensor, rotation: Tensor) -> Tensor:
        for block in self:
            x = block(x, rotation)
        return x


class Network(nn.Module):
    """Under autocast the states and their sums stay in float32, so float16 cannot overflow them."""

    start: Tensor

    def __init__(self, config: HrmConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.config, shape = config, config.shape
        self.tokens = nn.Embedding(VOCABULARY, shape.width)
        self.high = Stack(Block(shape) for _ in range(shape.blocks))
        self.low = Stack(Block(shape) for _ in range(shape.blocks))
        self.head = nn.Linear(shape.width, VOCABULARY, bias=False)
        for matrix in self.parameters():
            _draw(matrix, matrix.shape[1] ** -0.5, generator)
        self.halting = nn.Linear(shape.width, 2)
        nn.init.zeros_(self.halting.weight)
        nn.init.constant_(self.halting.bias, _NEVER_HALT)
        self.register_buffer("start", _draw(torch.empty(2, shape.width), 1, generator))

    def fresh(self, tokens: Tensor) -> Tensor:
        """The states before the first step."""
        return self.start[:, None].expand(len(tokens), -1, 1 + tokens.shape[1], -1)

    def forward(self, states: Tensor, tokens: Tensor, embeddings: Tensor) -> Step:
        """One step, on `tokens` [batch, cells] and their variants' `embeddings` [batch, width]."""
        config, shape = self.config, self.config.shape
        x = torch.cat([embeddings[:, None], self.tokens(tokens)], 1) * shape.width**0.5
        rotation = _rotation(x.shape[1], shape.width // shape.heads, x.device)
        high, low = states.float().unbind(1)
        with torch.no_grad():  # the one-step gradient: only the last L and H updates have any
            for update in range(1, config.high_cycles * config.low_cycles):
                low = self.low(low + high + x, rotation)
                if update % config.low_cycles == 0:
                    high = self.high(high + low, rotation)
        low = self.low(low + high + x, rotation)
        high = self.high(high + low, rotation)
        halt, q_continue = self.halting(high[:, 0]).float().unbind(-1)
        return Step(torch.stack([high, low], 1).detach(), self.head(high[:, 1:]), halt, q_continue)


def _norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-5)


def _rotation(positions: int, width: int, device: torch.device) -> Tensor:
    speeds = 10000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(positions, device=device)[:, None] * speeds
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)])


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    return torch.addcmul(x * rotation[0], x.roll(x.shape[-1] // 2, -1), rotation[1])


def _draw(tensor: Tensor, deviation: float, generator: torch.Generator) -> Tensor:
    wider = deviation / _TRUNCATED_DEVIATION
    return nn.init.trunc_normal_(tensor, 0, wider, -2 * wider, 2 * wider, generator)


def stablemax(logits: Tensor) -> Tensor:
    logits = logits.double()
    # Without the clamp, the branch not taken gives a NaN gradient at a logit of 1.
    weights = torch.where(logits < 0, 1 / (1 - logits.clamp(max=0)), logits + 1)
    return weights / weights.sum(-1, keepdim=True)


def losses(step: Step, labels: Tensor, ahead: Step | None, is_last: Tensor) -> Tensor:
    """Return a loss for each example. `q_continue` is learned from any step `ahead`."""
    counted = labels != PADDING
    surprise = -stablemax(step.logits).gather(-1, labels[..., None])[..., 0].log()
    is_right = ((step.logits.argmax(-1) == labels) | ~counted).all(-1)
    halting = _binary_loss(step.halt, is_right.float())
    if ahead:
        target_q_continue = torch.where(is_last, ahead.halt, ahead.halt.maximum(ahead.q_continue))
        halting = halting + _binary_loss(step.q_continue, target_q_continue.sigmoid())
    return ((surprise * counted).sum(-1) / counted.sum(-1)).float() + halting / 2
