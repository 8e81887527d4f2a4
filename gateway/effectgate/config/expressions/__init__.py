"""Compiles and evaluates CEL expressions and `${...}` templates, within limits on their cost."""
