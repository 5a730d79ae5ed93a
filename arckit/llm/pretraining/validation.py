"""How well a model answers tasks that it does not train on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy

from arckit.llm.format import Example, Format
from arckit.llm.training import predictions
from arckit.llm.transformer import Transformer
from arckit.neural.devices import ProcessGroup
from arckit.tasks.task import Task


class Check(NamedTuple):
    step: int
    loss: float  # for each token of the answers
    solved: float  # the share that greedy decoding gets right, without test-time training


def questions(tasks: Sequence[Task], format: Format, max_tokens: int) -> list[Example]:
    """Each test pair that fits, with loss on its answer alone."""
    examples = []
    for task in tasks:
        for pair in task.test:
            reply = format.reply(pair.grids[-1])
            if prompt := format.prompt(task.train, pair.input, max_tokens - len(reply)):
                learn = [False] * len(prompt) + [True] * len(reply)
                examples.append(Example(prompt + reply, format.positions(prompt + reply), learn))
    return examples


@torch.no_grad()
def validate(
    model: Transformer, examples: Sequence[Example], step: int, group: ProcessGroup
) -> Check:
    """Greedy decoding is right exactly if each token is the likeliest, which one pass shows."""
    was_training, sums = model.network.training, torch.zeros(2, device=model.device)
    model.network.eval()
    for example in group.shard(examples):
        with torch.compiler.set_stance("force_eager"):  # not worth a second compilation
            logits, tokens = predictions(model, [example])
        sums[0] += cross_entropy(logits, tokens, reduction="sum")
        sums[1] += (logits.argmax(-1) == tokens).all()
    model.network.train(was_training)
    loss, solved = group.all_reduce(sums).tolist()
    return Check(step, loss / sum(sum(e.learn) for e in examples), solved / len(examples))
