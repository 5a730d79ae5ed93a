# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Solve ARC tasks
#
# Train on the tasks' demonstrations, search for every likely answer under many views, rank the
# answers under more views, and write `submission.json`. The parameters are the options of
# `arckit solve`.
#
# On Kaggle, saving a version starts a short trial, which ends with a forecast for the hidden
# tasks. Submitting that version starts the full run, which is scored.

# %% [markdown] tags=["local"]
# With the defaults, the starter model solves a generated practice set on the CPU.
# `arckit kaggle build` fills in the parameters for Kaggle, and leaves out the cells tagged `local`.
# Only the kernel that `--evaluate` builds gets the cells tagged `evaluation`.

# %% tags=["parameters"]
tasks = None  # a path or a dataset; None is the practice set, or on Kaggle the competition's
solutions = None  # Kaggle's solutions file, to get a score
model = "starter"  # a folder, a hub name or an attached model
preset = None  # None is the one that suits the model
settings: dict[str, object] = {}  # dotted keys, such as {"train.enabled": False}
stages = None  # several solvers, one after another: a list, or a JSON file with one
out = None  # the run's folder; running again resumes there
workers = 2  # None goes by the GPUs or cores
time_limit = None  # such as "11h30m"
limit = None  # only the first so many tasks
seed = 0
skip_faulty = False  # leave out tasks that cannot be read
competition = None  # the rest is for Kaggle alone
wheels = None  # the kernel that made the wheelhouse
evaluate = None  # score so many of the public evaluation tasks, or all with True

# %%
import time

started = time.time()

# %%
import arckit
from arckit.kaggle import Kernel

# %% tags=["local"]
arckit.check_parameters(globals(), competition=str, wheels=str, evaluate=int | bool)

# %% [markdown] tags=["local"]
# ## The tasks

# %% tags=["local"]
grids = arckit.Arc2D(("fall", "symmetrize", "stamp", "move"), sides=(5,)).tasks(4)
given = tasks and arckit.load_tasks(tasks, solutions, skip_faulty=skip_faulty)
tasks = tasks or (None if competition else [*grids, *arckit.Arc1D().tasks(18)])

from arckit import plots

plots.task((given or grids)[0])

# %% [markdown]
# ## Train, search, rank
#
# Workers never see a test output. Each task's candidates are saved as soon as it is done.
# On Kaggle, `Kernel` first finds the inputs and installs the wheels. It keeps the commit run
# short and lets it fail loudly; in the rerun it never raises.

# %%
solve = Kernel(competition, wheels, evaluate).solve if competition else arckit.solve
run = solve(
    tasks,
    solutions=solutions,
    model=model,
    preset=preset,
    settings=settings,
    stages=stages,
    out=out,
    workers=workers,
    time_limit=time_limit,
    limit=limit,
    seed=seed,
    skip_faulty=skip_faulty,
    started=started,
)

# %% [markdown] tags=["local"]
# ## The answers
#
# These are the first tasks and the first misses, with wrong cells crossed.

# %% tags=["local"]
plots.answers(run.tasks, run.submission)

# %% [markdown] tags=["local"]
# ## The training

# %% tags=["local"]
plots.losses(run.losses) if run.losses else print("Nothing was trained.")

# %%
print(run)

# %% tags=["evaluation"]
if competition and run and run.score is not None:
    from arckit import lab

    print(lab.misses(run))
