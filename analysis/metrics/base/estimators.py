"""The four ways in which a metric gives its value together with its values on resampled prompts."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from analysis.metrics.base.texts import Texts
from analysis.statistics.estimate import Estimate, join_notes
from analysis.statistics.resampling import Values, subsets


def of_corpus(
    texts: Texts, values: Values, *notes: str, n: int | None = None, per_text: Any = None, by_sample: Any = None
) -> Estimate:
    """A metric that compares texts with each other, from its values on the columns of `texts.members`."""
    note = join_notes(*notes)
    return Estimate(float(values[0]), n or len(texts), note, per_text, texts.prompts, values[1:], by_sample=by_sample)


def of_sums(
    texts: Texts,
    counts: Sequence[ArrayLike],
    formula: Callable[..., Values],
    undefined: str,
    *notes: str,
    by_sample: bool = True,
) -> Estimate:
    """A `formula` of sums over texts. It is NaN, for the reason `undefined`, where it divides zero by zero.

    Each of `counts` has a number for each text. Prompts weigh alike, and a text that is zero in all counts is not
    counted. `by_sample` says whether the metric has a meaning for the texts of one sample index.
    """
    by_text = np.array(counts, np.float64)  # [counts, texts]
    by_prompt = np.array([np.bincount(texts.prompt, count * texts.weights) for count in by_text])  # [counts, prompts]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        values = formula(*(by_prompt @ subsets(texts.prompts)))  # [1 + SUBSETS]
        per_text = formula(*by_text)
        left_out = formula(*(by_prompt.sum(axis=1, keepdims=True) - by_prompt))  # [prompts]
        of_samples = formula(*np.array([by_text[:, rows].sum(axis=1) for rows in texts.by_sample]).T)
    n, prompts = int(by_text.any(axis=0).sum()), int(by_prompt.any(axis=0).sum())
    if math.isnan(values[0]):
        return Estimate.missing(n, undefined)
    estimate = Estimate(float(values[0]), n, join_notes(*notes), per_text, prompts, values[1:], left_out)
    return dataclasses.replace(estimate, by_sample=of_samples) if by_sample else estimate


def of_mean(texts: Texts, per_text: ArrayLike, undefined: str = "", *notes: str) -> Estimate:
    """The mean over the texts whose value is not NaN."""
    values = np.asarray(per_text, np.float64)
    known = ~np.isnan(values)
    return of_sums(texts, [np.where(known, values, 0), known], np.divide, undefined, *notes)


def of_prompts(texts: Texts, per_prompt: ArrayLike, undefined: str = "", *notes: str) -> Estimate:
    """The mean over the prompts whose value is not NaN, each with the same weight."""
    values = np.asarray(per_prompt, np.float64)[texts.prompt]
    return of_sums(texts, [np.nan_to_num(values), ~np.isnan(values)], np.divide, undefined, *notes, by_sample=False)
