# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Build the wheelhouse
#
# The submission kernel has no internet, so this one downloads what Kaggle's image lacks, and the
# submission attaches its output. It runs on Kaggle itself so that the wheels fit the image's
# Python, and it never replaces the image's torch. `arckit kaggle push --wheels` pushes it.

# %% tags=["parameters"]
out = "runs/wheels"
requirements = None  # a list, added to the tested transformers, peft, accelerate and bitsandbytes
unsloth = True  # with what it needs, apart from the packages that would bring another torch

# %% tags=["local"]
from arckit import check_parameters

check_parameters(globals(), requirements=str | list, unsloth=bool)

# %%
from arckit.kaggle import build_wheelhouse

names = build_wheelhouse(out, requirements, unsloth)
print(f"{len(names)} wheels", *names, sep="\n")
