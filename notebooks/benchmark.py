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
# meanwhile. The measurements lie in the folder `benchmarks`, so this notebook needs a clone.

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
lora_turns = 4  # how often each timed comparison of training is repeated
release = None  # a checkout of an earlier release, to compare with
settings: dict[str, object] = {}
threads = 2  # of the CPU

# %%
import sys
from importlib.util import find_spec
from pathlib import Path

installed = Path(find_spec("arckit").origin).parents[1]
folders = [Path.cwd(), Path.cwd().parent, installed]
clones = [folder for folder in folders if (folder / "benchmarks" / "yardsticks.py").exists()]
if not clones:
    sys.exit("This notebook needs a clone of arckit, because the benchmarks are not installed.")
sys.path.insert(0, str(clones[0]))

# %%
from arckit import check_parameters

check_parameters(globals(), data=str, pass_model=str, release=str)
check_parameters(globals(), one_d=int, mini_arc=int, arc_agi=int)
check_parameters(globals(), dry_lengths=int, lora_turns=int, threads=int)
check_parameters(globals(), scaling=list[int], batches=list[int], drafts=list[int])

# %%
import torch

import arckit
from benchmarks import engines, passes, small_parts, training
from benchmarks.measuring import describe_hardware
from benchmarks.release import compare_with_release

torch.set_num_threads(threads)
llm = arckit.load_model(model)
print(describe_hardware())

# %% [markdown]
# ## The engines
#
# `generate` gives one greedy reply a view and scores nothing. The floor passes each prompt and
# each distinct reply through the model once. Peak memory is taken on the median task.

# %%
if data:
    counts = {"1d-arc": one_d, "mini-arc": mini_arc, "arc-agi-1/evaluation": arc_agi}
    workloads = engines.workloads(data, counts)
else:
    workloads = {"generated": arckit.Arc1D().tasks(one_d)}
for name, tasks in workloads.items():
    print(f"{name}, {len(tasks)} tasks")
    print(engines.compare_engines(llm, tasks, settings))

# %% [markdown]
# ## Options that trade exactness for time

# %%
first_workload = next(iter(workloads.values()))
print(engines.compare_shortcuts(llm, first_workload, settings))

# %% [markdown]
# ## More tasks, and the longest
#
# Time should grow with the number of tasks and memory should not. The longest ARC-AGI-1
# evaluation task runs whole, within a budget of 256 MiB.

# %%
task_sets = [arckit.Arc1D().tasks(count) for count in scaling]
print(engines.measure_scaling(llm, task_sets, settings))

# %%
if data:
    evaluation = arckit.load_tasks(f"{data}/arc-agi-1/evaluation")
    longest = max(evaluation, key=lambda task: task.size)
    tight = {**settings, "search.max_tokens": 16384, "search.memory_gib": 0.25}
    tight |= {"search.context": None}
    print(longest.id)
    print(engines.measure_scaling(llm, [[longest]], tight))

# %% [markdown]
# ## Loading tasks, and finding objects in a 30 by 30 grid

# %%
many = arckit.load_tasks(f"{data}/arc-agi-2/training") if data else arckit.Arc2D().tasks(one_d)
print(small_parts.time_loading(many), small_parts.time_objects(many), sep="\n\n")

# %% [markdown]
# ## The cost of a pass
#
# The table has milliseconds by rows and tokens a row, on top of 1,024 cached tokens. Drafts pay for
# as long as a longer pass costs little more than a short one.

# %%
names = [pass_model, "8b"] if torch.cuda.is_available() else [pass_model]
for name in names:
    print(name)
    print(passes.measure_passes(name, batches, drafts))

# %% [markdown]
# ## Training
#
# Our forward pass must give the losses and gradients of stock transformers with peft. The table
# has the largest relative error.

# %%
small = arckit.Arc2D(sides=(5,)).tasks(max(lora_turns, 3))
print(training.check_gradients(small))

# %% [markdown]
# The dry run counts memory and work at full size, without a GPU and without computing anything.
# The stock method is transformers with peft, which recomputes every layer.

# %%
if dry_lengths:
    print(training.count_steps(evaluation if data else small, dry_lengths))
    print(training.count_fits())

# %% [markdown]
# These steps of LoRA are timed, in our loop and in the stock one.

# %%
print(training.time_lora(pass_model, small, lora_turns))

# %% [markdown]
# ## Against a release
#
# Both copies train, search and score through the library's public calls, and then in `solve`.
# A ratio below 1 means that this copy is faster.

# %%
if release:
    print(compare_with_release(release, small[:2], settings, lora_turns, model, threads))

# %% [markdown]
# ## Checking a program in the sandbox

# %%
if data:
    public = arckit.load_tasks(f"{data}/arc-agi-1:all")
    print(small_parts.time_programs(public, f"{data}/program-replies.jsonl"))
else:
    print(small_parts.time_programs(small))
