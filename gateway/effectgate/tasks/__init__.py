"""Tasks: groups of operations with one budget, shared evidence and a checked claim of success."""
