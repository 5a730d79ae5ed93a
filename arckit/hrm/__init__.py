"""The Hierarchical Reasoning Hrm (Wang et al., 2025), trained in three stages."""
