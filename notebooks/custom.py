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
# We write a ranking rule, an augmentation and a small solver, and see what each does to the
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
out = "runs/custom"  # gets the reranked and the merged run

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
def run_with(own_settings):
    return arckit.solve(
        chosen, model=model, preset=preset, settings=settings | own_settings, workers=workers
    )


baseline = run_with({})
print(baseline)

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
# It solves few tasks, but where it answers it is seldom wrong. Merging lets both runs vote.

# %%
merged = lab.merge([turned, baseline], f"{out}/merged").run
print(lab.compare(baseline, merged))
plots.answers(chosen, merged.submission)
