"""Tasks: their types, files, views and generators."""
