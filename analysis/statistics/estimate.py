"""What a metric returns: its value, and its values on resampled prompts."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from analysis.statistics.resampling import Values

RESAMPLING = ("prompts", "on_subsets", "left_out", "noise")
"""The fields of an estimate that are stored for comparisons."""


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
    prompts: int = 0
    """The number of prompts behind the value."""
    on_subsets: Values | None = None
    left_out: Values | None = None
    """The value without each prompt in turn. Where a metric has this, its interval comes from it."""
    noise: float = 0.0
    """The variance of the value over the metric's own random choices."""
    by_sample: ArrayLike | None = None
    """The value of the first samples alone, of the second ones alone, and so on."""
    not_ruled_out: tuple[float, ...] = ()
    """Values that the interval must hold, where the value rests on events too rare for resampling to show."""

    @classmethod
    def stored(cls, row: Any) -> "Estimate":
        """From a row of `Measurements.estimates`."""
        return cls(**{name: row[name] for name in ("value", "n", *RESAMPLING)})

    def mapped(self, function: Callable[..., Any], *others: "Estimate") -> "Estimate":
        """A function of the value, and of those of `others` on the same prompts, on every resampling too."""

        def of(name: str) -> Any:
            values = [getattr(estimate, name) for estimate in (self, *others)]
            return None if any(value is None for value in values) else function(*values)

        return dataclasses.replace(self, value=float(of("value")), on_subsets=of("on_subsets"), left_out=of("left_out"))

    def among(self, kept: NDArray[np.bool_]) -> "Estimate":
        """On some of its prompts, from the jackknife's pseudo-values. That is exact for a mean."""
        assert self.left_out is not None
        count, all_of_them = int(kept.sum()), len(kept)
        shares = (all_of_them - 1) * (self.value - self.left_out)
        shares = shares[kept] - shares.mean()
        value = self.value + shares.mean()
        left_out = value - (shares - shares.mean()) / (count - 1)
        return dataclasses.replace(self, value=float(value), prompts=min(count, self.prompts), left_out=left_out)

    @classmethod
    def missing(cls, n: int, reason: str) -> "Estimate":
        return cls(math.nan, n, reason)


def join_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))
