"""What a metric returns: its value, and its values on resampled prompts."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from analysis.metrics.base.texts import Texts
from analysis.statistics.resampling import Values, subsets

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

    @classmethod
    def stored(cls, row: Any) -> "Estimate":
        """From a row of `Measurements.estimates`."""
        return cls(**{name: row[name] for name in ("value", "n", *RESAMPLING)})

    @classmethod
    def missing(cls, n: int, reason: str) -> "Estimate":
        return cls(math.nan, n, reason)


def of_corpus(texts: Texts, values: Values, *notes: str, n: int | None = None, per_text: Any = None) -> Estimate:
    """A metric that compares texts with each other, from its values on the columns of `texts.members`."""
    return Estimate(float(values[0]), n or len(texts), join(*notes), per_text, texts.prompts, values[1:])


def of_sums(
    texts: Texts, counts: Sequence[ArrayLike], formula: Callable[..., Values], undefined: str, *notes: str
) -> Estimate:
    """A `formula` of sums over texts. It is NaN, for the reason `undefined`, where it divides zero by zero.

    Each of `counts` has a number for each text. A text that is zero in all of them is not counted.
    """
    own = np.array(counts, np.float64)
    sums = np.array([np.bincount(texts.prompt, row) for row in own])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        values = formula(*(sums @ subsets(texts.prompts)))
        per_text, left_out = formula(*own), formula(*(sums.sum(axis=1, keepdims=True) - sums))
    n, prompts = int(own.any(axis=0).sum()), int(sums.any(axis=0).sum())
    if math.isnan(values[0]):
        return Estimate.missing(n, undefined)
    return Estimate(float(values[0]), n, join(*notes), per_text, prompts, values[1:], left_out)


def of_mean(texts: Texts, per_text: ArrayLike, undefined: str = "", *notes: str) -> Estimate:
    """The mean over the texts whose value is not NaN."""
    values = np.asarray(per_text, np.float64)
    known = ~np.isnan(values)
    return of_sums(texts, [np.where(known, values, 0), known], np.divide, undefined, *notes)


def of_prompts(texts: Texts, per_prompt: ArrayLike, undefined: str = "", *notes: str) -> Estimate:
    """The mean over the prompts whose value is not NaN, each with the same weight."""
    values = np.asarray(per_prompt, np.float64)[texts.prompt]
    weights = ~np.isnan(values) / np.bincount(texts.prompt)[texts.prompt]
    return of_sums(texts, [np.nan_to_num(values) * weights, weights], np.divide, undefined, *notes)


def join(*notes: str) -> str:
    return "; ".join(filter(None, notes))
