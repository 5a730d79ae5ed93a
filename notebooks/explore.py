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
# What a task looks like, how views change it, the tokens that the model reads, and what the
# search and the scoring make of them.

# %% tags=["parameters"]
tasks = None  # a path or a dataset; None generates a task
solutions = None
task_id = None  # None is the first
model = "starter"
preset = "starter"
settings: dict[str, object] = {}  # dotted keys, such as {"views.colors": "all"}
cutoff = 0.05  # of the search tree
candidate = 0  # whose surprise to show; 0 is the best
seed = 0

# %% [markdown]
# ## The task
#
# The generated one composes two of our families: cells fall, and then change color.

# %%
import arckit
from arckit import lab, plots

generator = arckit.Arc2D(families=("fall+map_colors",), demonstrations=3, sides=(5,))
chosen = arckit.load_tasks(tasks, solutions) if tasks else generator.tasks(1, seed)
task = chosen[0 if task_id is None else str(task_id)]
plots.task(task)

# %% [markdown]
# ## Views
#
# A view is a symmetry, a permutation of the colors and an order of the demonstrations. It keeps
# the task's rule and can be undone exactly, so an answer found under any view counts.

# %%
from arckit.presets import configure
from arckit.seeds import seeded
from arckit.tasks.views import draw_views

config = configure(preset, settings)
views = draw_views(task, 8, config.views, seeded(seed, task.id))
plots.views(task, views)

# %% [markdown]
# ## Tokens
#
# One token a cell. Any letters before the first `I` are a pre-prompt. `I` opens an input and
# `O` an output. The prompt ends where the model's reply begins.

# %%
from arckit.llm.folder import read_card
from arckit.llm.hub import find_model

token_format = read_card(find_model(model)).format
prompt = token_format.prompt(task.train, task.test[0].input, config.search.max_tokens)
print(token_format.text(prompt or ()))

# %% [markdown]
# In training only outputs carry loss. With grid-aligned positions each grid starts on a fixed
# stride, so a cell is always the same distance from its counterpart in the input.

# %%
example = token_format.example(task.train, config.train.max_tokens, config.train.first_output)
plots.positions(example.positions, example.learn)

# %% [markdown]
# ## The search tree (the paper's Figure 5)
#
# The model first trains on the task. A path's probability only falls, so a branch is cut (gray)
# once it is below the cutoff. Green ones are answers; `/` ends a row and `.` the grid.

# %%
from arckit.llm.inspection import Inspector

inspector = Inspector(task, model, config, seed)
lab.search_tree(inspector.tree(views[0], cutoff))

# %% [markdown]
# ## Surprise (the paper's Figure 6)
#
# A wrong cell that one view lets pass stands out under another, which is why scoring under many
# views ranks well. Without such a candidate, this shows the test input.

# %%
grids = [found.grid for found in inspector.candidates[candidate:]]
grid = grids[0] if grids else task.test[0].input
lab.surprise(grid, views, inspector.surprise(grid, views))
