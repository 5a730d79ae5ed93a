# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Pre-train a model
#
# The paper's initial training is one of five recipes: `llama-rearc`, `llama-mix`, `nemo-mix`,
# `nemo-full` and `nemo-heavy`. Each has its base model and its mix of datasets, and wants a large
# GPU. The default, `starter-rows`, trains a small Llama from nothing on a CPU. The starter
# comes from `starter-small`, `starter` and `starter-long`, each with the model before as `base`.
#
# Run it again after an interruption, and it resumes exactly. For several GPUs or machines, run
# the same job as `torchrun ... -m arckit pretrain`.

# %% tags=["parameters"]
out = "runs/pretrain"  # the model folder will be out/model
recipe = "starter-rows"
base = None  # a hub name or model folder; None is the recipe's own
tasks = None  # a path or a dataset to train on; None is the recipe's mix
solutions = None  # Kaggle's solutions file, to train on the test pairs too
settings: dict[str, object] = {}  # dotted keys, such as {"mix.arc_heavy.path": "heavy.jsonl"}
seed = 0

# %%
from arckit import check_parameters

check_parameters(globals(), recipe=str, base=str)

# %% [markdown]
# ## Train
#
# Each sequence is a few pairs of one task under a random view, and only output grids carry loss.
# The validation tasks are held out or generated. One counts as solved if greedy decoding gets it.

# %%
from arckit import plots
from arckit.llm.pretraining import pretrain

history = pretrain(
    out, tasks, solutions=solutions, base=base, recipe=recipe, settings=settings, seed=seed
)

# %%
plots.losses(history.losses, history.checks)

# %% [markdown]
# ## Use it
#
# The adapter has been merged into 16-bit weights, and those quantised once if the recipe is in
# 4 bits. The folder also records what the model has seen.

# %%
import shlex

folder = shlex.quote(f"{out}/model")
print(f"arckit solve TASKS --model {folder}")
print(f"arckit kaggle model {folder}")
