# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Benchmark search, scoring and training
#
# Our code runs against its yardsticks in one run and on the same weights. Let nothing else run
# meanwhile.

# %% tags=["parameters"]
model = "starter"
data = None  # a folder that holds 1d-arc, mini-arc, arc-agi-1 and arc-agi-2; None generates tasks
one_d = 90  # tasks from each set, evenly spaced by size
mini_arc = 15
arc_agi = 2
scaling = [100, 1000]  # generated tasks
pass_model = "HuggingFaceTB/SmolLM2-135M"
batches = [1, 4, 16]
drafts = [1, 4, 16, 64]
dry_lengths = 8  # at which the dry run counts a training step; 0 skips the dry run
lora_turns = 4  # in each timed comparison of training
release = None  # a checkout of an earlier release, to compare with
settings: dict[str, object] = {}
threads = 2  # of the CPU

# %%
import torch

import arckit
from arckit.lab import benchmark, training_benchmark, yardsticks
from arckit.support.table import Table

torch.set_num_threads(threads)
weights = arckit.load_model(model)
print(benchmark.describe_hardware())

# %% [markdown]
# ## The engines
#
# `generate` gives one greedy reply a view and scores nothing. The floor passes each prompt and
# each distinct reply through the model once. Peak memory is taken on the median task.

# %%
sets = {"1d-arc": one_d, "mini-arc": mini_arc, "arc-agi-1/evaluation": arc_agi}
workloads = benchmark.workloads(data, sets) if data else {"generated": arckit.Arc1D().tasks(one_d)}
for name, tasks in workloads.items():
    print(
        f"{name}, {len(tasks)} tasks", benchmark.compare_engines(weights, tasks, settings), sep="\n"
    )

# %% [markdown]
# ## Options that trade exactness for time

# %%
print(benchmark.compare_shortcuts(weights, next(iter(workloads.values())), settings))

# %% [markdown]
# ## More tasks, and the longest
#
# Time should grow with the number of tasks and memory should not. The longest ARC-AGI-1
# evaluation task runs whole, within a budget of 256 MiB.

# %%
print(benchmark.measure_scaling(weights, [arckit.Arc1D().tasks(n) for n in scaling], settings))

# %%
if data:
    longest = max(arckit.load_tasks(f"{data}/arc-agi-1/evaluation"), key=lambda t: t.size)
    tight = {**settings, "search.max_tokens": 16384, "search.memory_gib": 0.25}
    print(longest.id, benchmark.measure_scaling(weights, [[longest]], tight), sep="\n")

# %% [markdown]
# ## Loading tasks, and finding objects in a 30 by 30 grid

# %%
many = arckit.load_tasks(f"{data}/arc-agi-2/training") if data else arckit.Arc2D().tasks(one_d)
print(benchmark.time_loading(many), benchmark.time_objects(many), sep="\n\n")

# %% [markdown]
# ## The cost of a pass
#
# Milliseconds by rows and tokens a row, on top of 1,024 cached tokens. Drafts pay for as long as
# a longer pass costs little more than a short one.

# %%
for name in [pass_model, "8b"] if torch.cuda.is_available() else [pass_model]:
    print(name, benchmark.measure_passes(name, batches, drafts), sep="\n")

# %% [markdown]
# ## Training
#
# Our forward pass must give the losses and gradients of stock transformers with peft. The table
# has the largest relative error.

# %%
small = arckit.Arc2D(sides=(5,)).tasks(max(lora_turns, 3))
print(training_benchmark.check_gradients(small))

# %% [markdown]
# The dry run counts memory and work at full size, without a GPU and without computing anything.
# The stock method is transformers with peft, which recomputes every layer.

# %%
if dry_lengths:
    real = arckit.load_tasks(f"{data}/arc-agi-1/evaluation") if data else small
    print(training_benchmark.count_steps(real, dry_lengths))
    print(Table(training_benchmark.count_fit(*fit) for fit in training_benchmark.FITS))

# %% [markdown]
# These steps are timed: first LoRA against the stock method, then the starter against a release.

# %%
print(training_benchmark.time_lora(pass_model, small, lora_turns))
if release:
    joint = ["--set", "train.mode=joint", "train.good_loss=0", "search.views=1", "score.views=0"]
    joint += [f"{key}={value}" for key, value in settings.items()]
    print(yardsticks.against_release(release, small[:2], joint, turns=lora_turns))

# %% [markdown]
# ## Checking a program in the sandbox

# %%
public = arckit.load_tasks(f"{data}/arc-agi-1:all") if data else small
print(benchmark.time_programs(public, data and f"{data}/program-replies.jsonl"))
