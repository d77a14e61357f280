"""What a metric is given, and what it returns."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

CELL = ["model", "variant", "strategy"]
"""The columns that name a cell in every table."""
HUMAN = "human"
"""The strategy of the human continuations."""

Ids = NDArray[np.int64]


@dataclasses.dataclass(frozen=True)
class Texts:
    """The stored generations of one cell, a row each. A metric reads only the columns that it needs."""

    rows: pd.DataFrame

    @functools.cached_property
    def tokens(self) -> list[Ids]:
        """Each continuation's ids, less a final end-of-sequence id."""
        reasons = self.rows.get("finish_reason", [None] * len(self))
        ended = [isinstance(reason, str) and reason == "eos" for reason in reasons]
        return [
            np.asarray(ids[: len(ids) - eos], np.int64) for ids, eos in zip(self.rows["tokens"], ended, strict=True)
        ]

    @property
    def by_sample(self) -> list[NDArray[np.intp]]:
        """The positions of the rows with each sample index."""
        samples = np.asarray(self.rows.get("sample", np.zeros(len(self))))
        return [np.flatnonzero(samples == sample) for sample in np.unique(samples)]

    def __len__(self) -> int:
        return len(self.rows)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A metric's value for one cell."""

    value: float
    n: int
    """The number of texts behind the value."""
    note: str = ""
    """Why the value is missing, or what a reader must know of it."""
    per_text: ArrayLike | None = None
    """Each text's own value, where the metric has one."""

    @classmethod
    def missing(cls, n: int, reason: str) -> "Estimate":
        return cls(math.nan, n, reason)


def note_empty(tokens: Sequence[Ids], policy: str) -> str:
    """Count the empty texts and say what a metric did with them."""
    empty = sum(not len(ids) for ids in tokens)
    return f"{empty} of {len(tokens)} texts empty, {policy}" if empty else ""
