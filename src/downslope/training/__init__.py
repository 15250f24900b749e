"""From settings and a table to a model; its metrics and its file."""
