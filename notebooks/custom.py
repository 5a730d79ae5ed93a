# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Plug in your own code
#
# We change the training, the search, the ranking and the solver, and see what each does to the
# score. Code from a cell goes to the workers as it is. In a file, it would be named in a setting
# as `file.py:name`. On so few tasks a difference may well be chance, which `lab.compare` tells.

# %% tags=["parameters"]
tasks = None  # a path or a dataset with test outputs, such as "mini-arc"; None generates tasks
solutions = None
count = 12  # only the first so many tasks
model = "starter"
preset = None  # None follows the model
settings: dict[str, object] = {"train.sequences": 32}  # a short training, to keep this quick
workers = 2
out = "runs/custom"  # gets the reranked run, the saved model and the page

# %%
from arckit import check_parameters

check_parameters(globals(), count=int)

# %% [markdown]
# ## The baseline
#
# Each run has a folder that is named after its tasks, settings and code. Running a cell again
# resumes its run, and changing the code starts a new one.

# %%
import numpy as np

import arckit
from arckit import lab, plots

generator = arckit.Arc2D(("turn", "stamp", "move", "map_colors", "slide", "rays"), sides=(5,))
chosen = arckit.load_tasks(tasks, solutions)[:count] if tasks else generator.tasks(count)


# %%
def run_with(own_settings, stages=None):
    options = {"model": model, "preset": preset, "workers": workers, "stages": stages}
    keeping = {"train.keep_adapters": True}  # for `run.model`
    return arckit.solve(chosen, settings=keeping | settings | own_settings, **options)


baseline = run_with({})
baseline

# %% [markdown]
# ## What is trained on
#
# `train.weights` weighs each output cell in the loss. A setting `my.NAME` goes to the parameter
# of that name, so a sweep can vary it.


# %%
def changed(pair, boost=4):
    if pair.input.shape != pair.output.shape:
        return np.ones(pair.output.shape)
    return 1 + boost * (pair.input != pair.output)


weighted = run_with({"train.weights": changed, "my.boost": 9})
print(lab.compare(baseline, weighted))

# %% [markdown]
# `train.tasks` gives the tasks that are trained on in a task's place. Here a quarter of the
# training goes from the outputs back to the inputs.


# %%
def with_inverse(task):
    pairs = [arckit.Pair(pair.output, pair.input) for pair in task.train]
    return [task, task, task, arckit.Task("inverse", pairs, [])]


print(lab.compare(baseline, run_with({"train.tasks": with_inverse})))

# %% [markdown]
# ## A constraint on the search
#
# The search prunes every branch that cannot end in an allowed shape and allowed colors.
# `baseline.model` gives the weights that answered a task, to try that without training again.


# %%
def same_shape(task, test):
    if any(pair.input.shape != pair.output.shape for pair in task.train):
        return None
    question = task.test[test].input
    grids = [question, *(pair.output for pair in task.train)]
    colors = {color for grid in grids for color in grid.flat}
    return arckit.Constraint(shapes=[question.shape], colors=colors)


task = chosen[0]
views = arckit.augment(task, 8)
answering = baseline.model(task.id)
answering.search(task, views, 0.01, constraint=same_shape)

# %% [markdown]
# In a run it is the setting `search.constraint`.
#
# ## A training loop
#
# `loss` and `parameters` are all that a loop of your own needs. Search, sampling and scoring see
# its steps at once, and `save` keeps them.

# %%
import torch

own = arckit.load_model(model, preset=preset, settings=settings)
optimizer = torch.optim.AdamW(own.parameters(), lr=3e-4)
for step in range(16):
    own.loss(task, arckit.augment(task, 4, seed=step)).backward()
    optimizer.step()
    optimizer.zero_grad()

own.save(f"{out}/tuned")
own.sample(task, views, count=2, temperature=0.8)

# %% [markdown]
# ## A subclass of the built-in solver
#
# It overrides one method, and is still scheduled, trained and resumed like the built-in one.
# This one searches and scores without turning the grids.


# %%
class Upright(arckit.LanguageModelSolver):
    def views(self, task, count, purpose):
        drawn = super().views(task, count, purpose)
        return [arckit.View(colors=view.colors, order=view.order) for view in drawn]


print(lab.compare(baseline, run_with({"solver": Upright})))

# %% [markdown]
# ## A ranking rule
#
# A rule gives each candidate a merit, and higher is better. This one adds the log-probabilities
# over the scoring views, and distrusts an answer that merely copies the test input. A run saves
# its candidates with their evidence, so trying a rule needs no model.


# %%
def no_copies(candidate, rivals, task, test):
    is_copy = np.array_equal(candidate.grid, task.test[test].input)
    penalty = 100 if is_copy else 0
    return sum(candidate.scores.values()) - penalty


reranked = lab.rerank(baseline, no_copies, f"{out}/reranked")
print(lab.compare(baseline, reranked))

# %% [markdown]
# ## An augmentation
#
# An augmentation has `apply`, and an `undo` that reverses it exactly. Training, search and
# scoring use it beside the built-in views. This one puts a black border around every grid.


# %%
class Border:
    def apply(self, grid):
        return np.pad(grid, 1)

    def undo(self, grid):
        return grid[1:-1, 1:-1]


plots.views(chosen[0], arckit.augment(chosen[0], 2, extra=[Border()]))

# %%
bordered = run_with({"views.extra": [Border()]})
print(lab.compare(baseline, bordered))

# %% [markdown]
# ## A solver
#
# A solver gives, for each test input, a list of grids with the best first. It never sees a test
# output. This one answers with each symmetry that explains all the demonstrations.


# %%
def turn(task):
    def fits(view):
        return all(np.array_equal(view.apply(pair.input), pair.output) for pair in task.train)

    views = [arckit.View(symmetry) for symmetry in arckit.Symmetry]
    fitting = [view for view in views if fits(view)]
    return [[view.apply(pair.input) for view in fitting] for pair in task.test]


turned = run_with({"solver": turn})
print(f"Alone, our own solver scores {turned.score:.0%}")

# %% [markdown]
# It solves few tasks, but where it answers it is seldom wrong. As a background stage it works
# beside the language model, which scores its answers too, and both vote.

# %%
beside = run_with({}, stages=[{"settings": {"solver": turn}, "background": True}, {}])
print(lab.compare(baseline, beside))
plots.answers(chosen, beside.submission)

# %% [markdown]
# One page shows every task with its candidates, their evidence and the stage that gave them.

# %%
print(lab.write_page(beside, f"{out}/run.html"))
