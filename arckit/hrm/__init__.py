"""The Hierarchical Reasoning Model (Wang et al., 2025), trained in three stages."""
