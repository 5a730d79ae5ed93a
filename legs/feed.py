"""Run `arckit pretrain` on the same batches, which helper processes make ahead of the GPU.

Usage: python legs/feed.py HELPERS pretrain OUT ...
"""

import gc
import math
import os
import sys
import time
from array import array
from itertools import chain, islice

from torch.utils.data import DataLoader

from arckit import cli
from arckit.format import Example
from arckit.llm import training
from arckit.llm.pretraining.corpus import Corpus
from arckit.support.seeds import seeded

helpers = int(sys.argv.pop(1))


def own_spools(_):
    """Forked processes would share one place in each file."""
    gc.disable()
    os.nice(5)
    for corpus in corpora:
        corpus._spool = open(f"/proc/self/fd/{corpus._spool.fileno()}", "rb")  # noqa: SIM115, PTH123


def packed(examples):
    return [Example(array("b", x.tokens), x.positions, array("b", x.learn)) for x in examples]


class Stream:
    def __init__(self, make):
        self.make = make

    def __getitem__(self, index):
        return self.make(index)


def batches(self, size, start=0):
    for corpus in corpora:
        corpus._spool.flush()
    pool_size = training._POOL
    order = seeded(self.seed, "examples").permutation(self.count)
    begin = start - start % pool_size
    loader = DataLoader(
        Stream(self.make),
        size,
        sampler=order[begin * size :].tolist(),
        num_workers=helpers,
        collate_fn=packed,
        prefetch_factor=pool_size // helpers + 1,
        worker_init_fn=own_spools,
    )
    stream = iter(loader)
    gc.freeze()
    gc.set_threshold(200_000)
    ahead = list(islice(stream, pool_size))
    began, count, tokens = time.time(), 0, 0
    for first in range(begin, math.ceil(self.count / size), pool_size):
        pool = sorted(chain.from_iterable(ahead), key=lambda example: len(example.tokens))
        ahead = []
        offsets = seeded(self.seed, "batches", first).permutation(range(0, len(pool), size))
        for offset in offsets[max(start - first, 0) :]:
            ahead += islice(stream, 1)
            batch = pool[offset : offset + size]
            yield batch
            count += 1
            tokens += sum(len(example.tokens) for example in batch)
            if count % int(os.environ.get("EVERY", 512)) == 0:
                print(f"FEED {count} steps {tokens} tokens {time.time() - began:.1f} s", flush=True)
        ahead += islice(stream, pool_size - len(ahead))


corpora = []
plain_init = Corpus.__init__


def init(self, spool):
    plain_init(self, spool)
    corpora.append(self)


Corpus.__init__ = init
training.Examples.batches = batches
sys.exit(cli.main())
