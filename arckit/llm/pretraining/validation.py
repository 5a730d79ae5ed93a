"""Checking a model on tasks that it is not trained on, while it trains."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy

from arckit.format import Example, Format
from arckit.llm.forward import Forward
from arckit.neural.group import ProcessGroup
from arckit.tasks.task import Task


class Check(NamedTuple):
    step: int
    loss: float  # for each token of the answers
    solved: float  # the share that greedy decoding gets right, without test-time training


def questions(tasks: Sequence[Task], format: Format, max_tokens: int) -> list[Example]:
    """Return an example for each test pair that fits, with loss on its answer alone."""
    examples = []
    for task in tasks:
        for pair in task.test:
            reply = format.reply(pair.grids[-1])
            prompt = format.prompt(task.train, pair.input, max_tokens - len(reply))
            if prompt:
                learn = [False] * len(prompt) + [True] * len(reply)
                examples.append(Example(prompt + reply, format.positions(prompt + reply), learn))
    return examples


@torch.no_grad()
def validate(forward: Forward, cases: list[Example], step: int, group: ProcessGroup) -> Check:
    """Greedy decoding is right exactly if each token is the likeliest, which one pass shows."""
    network = forward.network
    was_training = network.training
    network.eval()
    sums = torch.zeros(2, device=network.device)
    for example in group.shard(cases):
        with torch.compiler.set_stance("force_eager"):  # not worth a second compilation
            logits, tokens = forward.predictions([example])
        sums[0] += cross_entropy(logits, tokens, reduction="sum")
        sums[1] += (logits.argmax(-1) == tokens).all()
    network.train(was_training)
    loss, solved = group.all_reduce(sums).tolist()
    answer_tokens = sum(sum(example.learn) for example in cases)
    return Check(step, loss / answer_tokens, solved / len(cases))
