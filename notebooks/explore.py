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
# What a task looks like, how views change it, and the tokens that the model reads.

# %% tags=["parameters"]
tasks = None  # a file or folder; None generates tasks
solutions = None
task_id = None  # None is the first
model = "starter"  # whose format to show
preset = "starter"
settings: dict[str, object] = {}  # dotted keys, such as {"views.colors": "all"}
seed = 0

# %% [markdown]
# ## The task
#
# The generated one composes two families of 1D-ARC: fill the gap, then move the bar.

# %%
import arckit
from arckit import plots

generator = arckit.Arc1D(families=("fill+move_2p",), max_width=14)
chosen = arckit.load_tasks(tasks, solutions) if tasks else generator.tasks(1, seed)
task = chosen[0 if task_id is None else str(task_id)]
plots.task(task)

# %% [markdown]
# ## Views
#
# A view is a symmetry, a permutation of the colors and an order of the demonstrations. It keeps
# the task's rule and can be undone exactly, so an answer found under any view counts.

# %%
from arckit.config import configure
from arckit.seeds import seeded
from arckit.tasks.views import draw_views

config = configure(preset, settings)
views = draw_views(task, 8, config.views, seeded(seed, task.id))
plots.views(task, views)

# %% [markdown]
# ## Tokens
#
# One token a cell. The letters are a pre-prompt, `I` opens an input and `O` an output. The
# prompt ends where the model's reply begins.

# %%
from arckit.llm.folder import find_model, read_card

token_format = read_card(find_model(model)).format
prompt = token_format.prompt(task.train, task.test[0].input, config.search.max_tokens)
print(token_format.text(prompt or ()))

# %% [markdown]
# In training only outputs carry loss. With grid-aligned positions each grid starts on a fixed
# stride, so a cell is always the same distance from its counterpart in the input.

# %%
example = token_format.example(task.train, config.train.max_tokens, config.train.first_output)
plots.positions(example.positions, example.learn)
