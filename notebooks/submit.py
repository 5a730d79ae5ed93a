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
# answers under more views, and write `submission.json`. With the defaults, the starter model
# solves a generated practice set on the CPU. The parameters are the options of `arckit solve`.

# %% tags=["parameters"]
tasks = None  # a path or a dataset; None is the practice set
solutions = None  # Kaggle's solutions file, to get a score
model = "starter"  # or a model folder or hub name
preset = "starter"
settings: dict[str, object] = {}  # dotted keys, such as {"train.enabled": False}
out = None  # None picks a folder under runs/; running again resumes there
workers = 2  # None is one for each GPU
time_limit = None  # such as "11h30m", counted from the next cell
limit = None  # only the first so many tasks
seed = 0
skip_faulty = False  # leave out tasks that cannot be read
competition = None  # `arckit kaggle build` sets these two, and leaves out the cells tagged local
wheels = None

# %%
import time

started = time.time()

# %%
import arckit
from arckit import plots
from arckit.kaggle import Kernel

grids = arckit.Arc2D(("fall", "symmetrize", "stamp", "move"), sides=(5,)).tasks(4)

# %% [markdown] tags=["local"]
# ## The tasks

# %% tags=["local"]
given = tasks and arckit.load_tasks(tasks, solutions, skip_faulty=skip_faulty)
plots.task((given or grids)[0])

# %% [markdown]
# ## Train, search, rank
#
# Workers never see a test output. Each task's candidates are saved as soon as it is done.
# On Kaggle, `Kernel` first finds the inputs and installs the wheels. It keeps the commit run
# short and lets it fail loudly; in the rerun it never raises.

# %%
solve = Kernel(competition, wheels).solve if competition else arckit.solve
practice = None if tasks or competition else [*grids, *arckit.Arc1D().tasks(18)]
run = solve(
    tasks or practice,
    solutions=solutions,
    model=model,
    preset=preset,
    settings=settings,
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
# Misses come first, with their wrong cells crossed.

# %% tags=["local"]
plots.answers(run.tasks, run.submission)

# %%
print(run)
