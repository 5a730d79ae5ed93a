"""What a step is asked for: the right tokens, and to know whether they are."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from arckit.hrm.canvas import PADDING
from arckit.hrm.network import Step


def stablemax(logits: Tensor) -> Tensor:
    logits = logits.double()
    # Without the clamp, the branch not taken gives a NaN gradient at a logit of 1.
    weights = torch.where(logits < 0, 1 / (1 - logits.clamp(max=0)), logits + 1)
    return weights / weights.sum(-1, keepdim=True)


def losses(step: Step, labels: Tensor, ahead: Step | None, is_last: Tensor) -> Tensor:
    """For each example. The worth of going on is learnt from the step `ahead`, if there is one."""
    counted = labels != PADDING
    surprise = -stablemax(step.logits).gather(-1, labels[..., None])[..., 0].log()
    is_right = ((step.logits.argmax(-1) == labels) | ~counted).all(-1)
    halting = binary_cross_entropy_with_logits(step.halt, is_right.float(), reduction="none")
    if ahead:
        worth = torch.where(is_last, ahead.halt, ahead.halt.maximum(ahead.go_on)).sigmoid()
        halting = halting + binary_cross_entropy_with_logits(step.go_on, worth, reduction="none")
    return ((surprise * counted).sum(-1) / counted.sum(-1)).float() + halting / 2
