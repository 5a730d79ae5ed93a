# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Explore a task
#
# The ARChitects' method has four parts: augmentations, a token format, depth-first search (DFS)
# and scoring. This notebook takes one task through each of them with the library's own calls.

# %% tags=["parameters"]
tasks = None  # a path or a dataset; None generates a task
solutions = None
task_id = None  # None is the first
model = "starter"
preset = None  # None follows the model
settings: dict[str, object] = {}  # dotted keys, such as {"train.sequences": 64}
cutoff = 0.05  # the search finds every answer above this probability
candidate = 0  # whose surprise to show; 0 is the best
seed = 0

# %%
from arckit import check_parameters

check_parameters(globals(), cutoff=float, candidate=int)

# %% [markdown]
# ## The task
#
# In the generated one, parts slide until they meet the edge or other cells.

# %%
import arckit
from arckit import lab, plots

generator = arckit.Arc2D(families=("slide",), demonstrations=3, sides=(5,))
chosen = arckit.load_tasks(tasks, solutions) if tasks else generator.tasks(1, seed)
task = chosen[0] if task_id is None else chosen.find(task_id)
plots.task(task)

# %% [markdown]
# ## 1. Augmentations
#
# A view is one augmentation of the task: a symmetry, a permutation of the colors and an order of
# the demonstrations. It can be undone exactly, so an answer that is found under any view counts.

# %%
views = arckit.augment(task, 8, seed=seed)
plots.views(task, views)

# %% [markdown]
# ## 2. The format
#
# The model reads one token for each cell. `I` opens an input and `O` an output, and any letters
# before the first `I` are a pre-prompt. The prompt ends where the model's reply begins.
# This one has all demonstrations, while a search keeps those that fit the preset's limits.

# %%
llm = arckit.load_model(model, preset=preset, settings=settings, seed=seed)
prompt = llm.format.prompt(task.train, task.test[0].input)
print(llm.format.text(prompt or ()))

# %% [markdown]
# In training, only the outputs carry loss. The starter's format also starts each grid at a fixed
# stride, so that a cell is always the same distance from its counterpart in the input.

# %%
example = llm.format.example(task.train)
plots.positions(example.positions, example.learn)

# %% [markdown]
# Test-time training fits the model to augmented copies of this task's demonstrations.
# `llm.reset()` would undo it.

# %%
plots.losses(llm.finetune(task))

# %% [markdown]
# ## 3. Depth-first search
#
# A path's probability only falls as it grows, so the search can cut a branch (gray) as soon as it
# is below the cutoff. Green branches are answers. `/` ends a row and `.` ends the grid.

# %%
lab.search_tree(llm.search_tree(task, views[0], cutoff))

# %% [markdown]
# `search` does this under every view, undoes the views, and pools equal answers.

# %%
candidates = llm.search(task, views, min_probability=cutoff)
for found in candidates[:5]:
    print(f"found under {len(found.found)} of {len(views)} views:", found.grid, sep="\n")

# %% [markdown]
# ## 4. Scoring
#
# `score` gives the log-probability of any grid under each view, and `rank` sorts by a rule. A
# right answer is likely from every side, so the sum over the views ranks well.

# %%
scores = llm.score(task, [found.grid for found in candidates], views)
ranked = arckit.rank(candidates, "sum_log_prob", scores=scores)
print(scores[:5].round(2))

# %% [markdown]
# This picture shows why. A wrong cell that one view lets pass is a surprise under another. If
# the search found no such candidate, the picture shows the test input.

# %%
grid = ranked[candidate].grid if candidate < len(ranked) else task.test[0].input
lab.surprise(grid, views, llm.surprise(task, grid, views))
