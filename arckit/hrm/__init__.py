"""The Hierarchical Reasoning Model (Wang et al., 2025) is trained in three stages.

Pre-training and fine-tuning can be jobs of their own, in `curriculum`. In a run, `solver`
fine-tunes on all of a worker's tasks, and then overfits a copy of the model to each.
"""
