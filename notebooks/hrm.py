# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How to train an HRM
#
# The Hierarchical Reasoning Model sees no demonstrations in context. It learns an embedding for
# each variant of each task, so it must train at test time. Olesker-Taylor et al. ask how that time
# is best spent: from random or pre-trained weights, on all tasks or on the evaluation tasks alone,
# and on one model for all tasks or on one for each.
#
# The defaults repeat their experiment on a CPU, with generated single-row tasks. For their scale,
# give preset `hrm`, the two ARC-AGI-1 splits and 8 branches, and start the paired script with
# `torchrun`. Run it again after an interruption, and it resumes.

# %% tags=["parameters"]
out = "runs/hrm"
training = None  # a path or a dataset; None generates tasks
evaluation = None  # likewise, from other families
solutions = None  # Kaggle's solutions file, for the evaluation tasks
generated = 16  # tasks in each generated set
preset = "hrm-small"
settings: dict[str, object] = {}  # dotted keys; the steps of the three stages set the scale
branches = 4  # they leave at a half, a quarter, and so on of the fine-tuning
seed = 0

# %%
from arckit import check_parameters

check_parameters(globals(), training=str, evaluation=str, generated=int, branches=int)

# %% [markdown]
# ## The tasks
#
# As in ARC, no rule of the evaluation tasks occurs in training.

# %%
from arckit import Arc1D, lab, plots
from arckit.hrm.experiment import run_experiment

training_families = (
    "move_1p",
    "move_3p",
    "move_2p_dp",
    "fill",
    "flip",
    "denoising_1c",
    "pcopy_1c",
    "recolor_oe",
)
evaluation_families = (
    "move_2p",
    "move_dp",
    "scale_dp",
    "hollow",
    "mirror",
    "denoising_mc",
    "pcopy_mc",
    "recolor_cnt",
)
training_generator = Arc1D(training_families, max_width=22)
evaluation_generator = Arc1D(evaluation_families, max_width=22, tests=12)
generated_training = training_generator.tasks(generated, seed, "training")
generated_evaluation = evaluation_generator.tasks(generated, seed, "validation")
plots.task(generated_training[0])

# %% [markdown]
# ## Four fine-tunings
#
# The paper finds that pre-training helps early but is overtaken, and that from random weights the
# training tasks only slow the learning down.

# %%
points = run_experiment(
    out,
    training or generated_training,
    evaluation or generated_evaluation,
    solutions=solutions,
    preset=preset,
    settings=settings,
    branches=branches,
    seed=seed,
)
lab.finetuning_curves(points)

# %% [markdown]
# ## Overfitting
#
# A branch copies the model for each evaluation task and trains it on that task alone. A step of
# all those copies counts as the fine-tuning steps that see as many examples. In the paper, a
# branch gains at once after pre-training, and not reliably without.

# %%
lab.overfitting_branches(points)

# %% [markdown]
# ## The best use of a budget
#
# The paper's front fine-tunes on all tasks, and spends at least twice as much on that as on
# overfitting. The front is picked with the scores in hand, so it flatters noisy branches.

# %%
lab.pareto_front(points)
