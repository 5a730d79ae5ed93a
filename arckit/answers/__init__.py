"""Answers: candidates, ranking rules, submissions and the metric."""
