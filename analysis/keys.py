"""What names a cell in every table."""

CELL = ["model", "variant", "strategy"]
KEY = ["run", *CELL]
"""A cell among several runs."""
HUMAN = "human"
"""The strategy of the human continuations."""
