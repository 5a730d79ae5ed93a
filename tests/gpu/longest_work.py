"""Trains and searches at full length within a T4's memory. A process of its own, for unsloth."""

import json
import sys

import numpy as np
import torch

from arckit.format import Example, ShapeGrammar
from arckit.llm.decoder import Decoder
from arckit.llm.training import Examples, train
from arckit.llm.transformer import Transformer
from arckit.presets import configure
from arckit.search import Prompt, Search
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import greedy

CAP = 14.7 * 2**30
folder, backend, train_tokens, search_tokens = *sys.argv[1:3], *map(int, sys.argv[3:])
if on_gpu := torch.cuda.is_available():
    torch.cuda.set_per_process_memory_fraction(min(CAP / torch.cuda.mem_get_info()[1], 1.0))

settings = {"model.backend": backend, "model.dtype": "float16", "train.warmup": 0}
config = configure("architects-2024", settings | {"train.max_tokens": train_tokens})
model = Transformer.load(folder, config.model, config.train)
model.adapt(config.train, seed=0)
format, cells = model.card.format, np.random.default_rng(0).integers(2, size=search_tokens).tolist()
longest = Example(cells[:train_tokens], range(train_tokens), [True] * train_tokens)
losses = train(model, Examples(12, lambda _: longest, 0), config.train)

grammar, found = ShapeGrammar(format, (3, 3)), []
prompt = Prompt(tuple(cells[grammar.max_length :]), format.positions, family=0)
memory = int(0.8 * (CAP - torch.cuda.memory_allocated())) if on_gpu else 0
engine = BatchedEngine(Decoder(model.network, model.dtype), memory=memory)
engine.search([Search(prompt, grammar, greedy, lambda _, log_prob: found.append(log_prob))])

peak = torch.cuda.max_memory_reserved() / 2**30 if on_gpu else 0
print(json.dumps(model.describe() | {"losses": losses, "log_prob": found[0], "peak_gib": peak}))
