# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Evaluate a model
#
# The ARChitects' tables for any model and dataset, the cause of each miss, and comparisons between
# runs. Give `run` to look at a run that exists: that needs no model and takes seconds.
# Scores are in percent, with 95% intervals. The ARChitects' own figures are for their 3B and 8B
# models on 100 ARC-AGI-1 evaluation tasks. Their tables are left out for any other solver.

# %% tags=["parameters"]
tasks = None  # a path or a dataset, such as "mini-arc"; None generates tasks
solutions = None
skip_faulty = False
run = None  # a run folder; None solves the tasks with the parameters from `model` on
others: list[str] = []  # more run folders, to compare with and merge
merged = "runs/merged"  # where the merged run goes
model = "starter"
preset = None  # None follows the model
settings: dict[str, object] = {}
out = None
workers = 2
time_limit = None
limit = None
seed = 0

# %%
from arckit import check_parameters

check_parameters(globals(), run=str, others=list[str], merged=str)

# %% [markdown]
# ## The run
#
# `search.baselines` adds the searches that the ARChitects compare with: greedy, sampled, and
# before test-time training. They share one training and leave the run's answers as they are.

# %%
import arckit
from arckit import lab

if tasks:
    chosen = arckit.load_tasks(tasks, solutions, skip_faulty=skip_faulty)
else:
    chosen = arckit.Arc2D(sides=(5,)).tasks(14)

# %%
if run:
    ours = lab.open_run(run, chosen)
else:
    ours = arckit.solve(
        chosen,
        model=model,
        preset=preset,
        settings={"search.baselines": True, **settings},
        out=out,
        workers=workers,
        time_limit=time_limit,
        limit=limit,
        seed=seed,
    )
print(ours)
is_llm = ours.report["config"].get("solver") == "llm" and "stages" not in ours.report

# %% [markdown]
# ## Table 1: what each part adds

# %%
if is_llm:
    print(lab.ladder(ours))

# %% [markdown]
# ## Table 5: ways to search, and Figure 7: what DFS returns

# %%
if is_llm:
    print(lab.strategies(ours))
lab.candidate_counts(ours) if is_llm else None

# %% [markdown]
# ## Table 6: ways to rank

# %%
if is_llm:
    print(lab.ranking_rules(ours))

# %% [markdown]
# ## The misses
#
# An answer that was ranked too low asks for another rule or more scoring views. One that was
# never found asks for more training, more views or a lower cutoff.

# %%
print(lab.misses(ours))
lab.gallery(ours)

# %% [markdown]
# ## Time, and other runs

# %%
rivals = [lab.open_run(folder, chosen) for folder in others]
lab.score_against_time(ours, *rivals)

# %%
for rival in rivals:
    print(lab.compare(ours, rival))
if rivals:
    print(lab.merge([ours, *rivals], merged))
