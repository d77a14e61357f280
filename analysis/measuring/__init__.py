"""Evaluates built-in metrics and users' own on every cell of a run."""
