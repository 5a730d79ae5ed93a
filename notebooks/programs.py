# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Programs
#
# A chat model writes a function `transform(grid)`, hears what failed on which demonstration, and
# repairs it. Its code runs in a sandbox. The default model is so small that it only shows the
# steps. For a real one, put `prompting.endpoint` or `prompting.server` into `settings`.

# %% tags=["parameters"]
tasks = None  # a path or a dataset; None generates two small tasks
solutions = None
run = None  # a run folder, whose programs are only shown; None solves the tasks
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
settings: dict[str, object] = {"prompting.max_reply_tokens": 150, "programs.rounds": 2}
limit = None
shown = 4  # tasks

# %%
from arckit import check_parameters

check_parameters(globals(), run=str, shown=int)

# %%
import arckit
from arckit import lab, plots

generator = arckit.Arc2D(("turn", "map_colors"), demonstrations=2, sides=(3,))
chosen = arckit.load_tasks(tasks, solutions) if tasks else generator.tasks(2)

# %% [markdown]
# ## Write, check, repair

# %%
if run:
    ours = lab.open_run(run, chosen)
else:
    ours = arckit.solve(chosen, model=model, preset="programs", settings=settings, limit=limit)
print(ours)

# %% [markdown]
# ## The answers, and the programs that gave them
#
# The answers of programs that fit every demonstration come first.

# %%
from IPython.display import display

for task in ours.tasks[:shown]:
    display(plots.task(task, ours.submission))
    print(lab.programs(ours, task.id))
