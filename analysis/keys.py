"""What names a cell and a row in every table."""

ARM = ["model", "variant"]
CELL = [*ARM, "strategy"]
ROW = [*CELL, "prompt_id", "sample"]
KEY = ["run", *CELL]
"""A cell among several runs."""
HUMAN = "human"
"""The strategy of the human continuations."""

CellKey = tuple[str, str, str]
"""The values of `CELL`."""
RowKey = tuple[str, int, int]
"""A row within one model and variant: its strategy's label, its prompt's id, and its sample."""
