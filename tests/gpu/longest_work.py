"""Trains and searches at full length within a T4's memory. A process of its own, for unsloth."""

import json
import sys

import numpy as np
import torch

from arckit import load_model
from arckit.format import Example, GridGrammar
from arckit.llm.training import Examples, train
from arckit.search import Prompt, Search
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import greedy

folder, backend = sys.argv[1:3]
train_tokens, search_tokens = map(int, sys.argv[3:5])
cap = float(sys.argv[5]) * 2**30
on_gpu = torch.cuda.is_available()
if on_gpu:
    torch.cuda.set_per_process_memory_fraction(min(cap / torch.cuda.mem_get_info()[1], 1.0))

settings = {"model.backend": backend, "model.dtype": "float16", "train.warmup": 0}
settings["train.max_tokens"] = train_tokens
model = load_model(folder, preset="architects-2024", settings=settings)
cells = np.random.default_rng(0).integers(2, size=search_tokens).tolist()
longest = Example(cells[:train_tokens], range(train_tokens), [True] * train_tokens)
losses = train(model.add_adapter(), Examples(12, lambda _: longest, 0), model.config.train)

grammar = GridGrammar(model.format, 3, model.format.reply_length((3, 3)), [(3, 3)])
prompt = Prompt(tuple(cells[grammar.max_length :]), model.format.positions, family=0)
memory = int(0.8 * (cap - torch.cuda.memory_allocated())) if on_gpu else 0
[reply] = BatchedEngine(model.new_decoder(), memory).search([Search(prompt, grammar, greedy)])

# torch's cache grows up to any cap, so the peak is that of the tensors.
peak = torch.cuda.max_memory_allocated() / 2**30 if on_gpu else 0
# Training and search recover from running out of memory, so only this count shows it.
refusals = torch.cuda.memory_stats()["num_ooms"] if on_gpu else 0
outcome = {"losses": losses, "log_prob": reply.log_prob, "peak_gib": peak, "refusals": refusals}
print(json.dumps(model.describe() | outcome))
