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
# The defaults rebuild the starter model: a small Llama, trained from nothing on generated
# 1D-ARC tasks. Give `tasks` to train on your own files, and `base` to start from a Hugging Face
# model, whose vocabulary is then cut to 64 tokens. Run it again after an interruption and it
# resumes from the last checkpoint.

# %% tags=["parameters"]
out = "runs/pretrain"  # the model folder will be out/model
tasks = None  # a file or folder; None generates tasks
solutions = None  # Kaggle's solutions file, to train on the test pairs too
base = None  # a hub name or model folder; None starts from random weights
recipe = "starter"  # "architects" is the paper's LoRA recipe, for a pretrained base
settings: dict[str, object] = {}  # dotted keys, such as {"sequences": 1000, "train.batch_size": 8}
seed = 0

# %% [markdown]
# ## Train
#
# Each sequence is a whole task under a random view. Only output grids carry loss.

# %%
from arckit import plots
from arckit.llm.pretraining import pretrain

losses = pretrain(
    out, tasks, solutions=solutions, base=base, recipe=recipe, settings=settings, seed=seed
)

# %%
plots.losses(losses)

# %% [markdown]
# ## Use it

# %%
print(f"arckit solve TASKS --model {out}/model")
