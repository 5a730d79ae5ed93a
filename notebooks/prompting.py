# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Objects and prompts
#
# Xu et al. (2023) found that a chat model solves more ARC tasks when it is shown objects instead
# of cells. This notebook repeats their experiments for any model. The defaults are a small local
# model and a few generated tasks, which show the method but will solve next to nothing.
#
# For the paper's scale, set `tasks="arga-50"`, `one_d="1d-arc"` and both counts to 50. For a
# server, put `prompting.endpoint` into `settings`, and its key into `OPENAI_API_KEY`. Replies are
# cached, so running it again asks nothing twice.

# %% tags=["parameters"]
model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # a folder, a hub name, or the endpoint's name for it
tasks = None  # for Tables 1 and 3: a path or a dataset; None generates small tasks
solutions = None
count = 1  # of those
one_d = None  # a path or the dataset of 1D-ARC; None generates its families
count_per_family = 1  # for Tables 2 and 4
settings: dict[str, object] = {"prompting.max_reply_tokens": 100}  # enough for the defaults only
out = "runs/prompting"  # keeps the count of tokens for `prompting.token_cap`

# %%
from arckit import check_parameters

check_parameters(globals(), count=int, one_d=str, count_per_family=int)

# %% [markdown]
# ## A grid as objects
#
# ARGA's nine abstractions. Two objects share an edge if they see each other along a row or a
# column. Each task gets the abstraction in which its demonstrations change least.

# %%
import arckit
from arckit import lab
from arckit.prompting import choose_abstraction

generator = arckit.Arc2D(("slide", "recolor", "stamp"), demonstrations=2, sides=(5,))
subset = arckit.load_tasks(tasks, solutions)[:count] if tasks else generator.tasks(count)
print(f"{subset[0].id}: {choose_abstraction(subset[0])}")
lab.objects(subset[0].train[0].input)

# %% [markdown]
# ## Tables 1 and 3: direct grids, and objects

# %%
from arckit.prompting.study import Study, task_sets

study = Study(model, out, settings)
print(study.encodings(subset, objects=False))

# %%
print(study.encodings(subset, objects=True))

# %% [markdown]
# ## Tables 2 and 4: one dimension, and rows against columns
#
# In text, a vertical object is torn across lines. The paper finds that objects close the gap
# between the `_h` and `_v` forms of a rule.

# %%
one_d_tasks = arckit.load_tasks(one_d) if one_d else None
sets = {"subset": subset, **task_sets(count_per_family, one_d_tasks)}
print(study.families(sets, objects=False))

# %%
print(study.families(sets, objects=True))

# %% [markdown]
# ## What makes a task solvable
#
# In the paper, colored cells in the test input weigh against a task, and those in the
# demonstrations for it.

# %%
for encoding in ("words_pipe", "json"):
    print(encoding, lab.solvability(subset, study.solved(subset, encoding)), sep="\n")

# %% [markdown]
# ## Tokens and failures

# %%
print(study)
