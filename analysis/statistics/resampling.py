"""Fixed subsets of the prompts, and the variance that a metric's values on them imply.

A bootstrap would put a text beside its own copy, which ruins every metric that compares texts. So the prompts are
partitioned into four quarters, many times over, and a metric is measured on each quarter and each half. The partitions
depend only on the number of prompts, so cells with the same prompts are paired.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

PARTITIONS = 32
# Four quarters, and then three pairs of complementary halves. Run folders store values in this order.
_PARTS = ((0,), (1,), (2,), (3,), (0, 1), (2, 3), (0, 2), (1, 3), (0, 3), (1, 2))
SUBSETS = PARTITIONS * len(_PARTS)

Values = NDArray[np.float64]


@functools.lru_cache(maxsize=4)
def subsets(prompts: int) -> NDArray[np.bool_]:
    """Which prompts each subset holds, as [prompts, 1 + SUBSETS]. The first column holds them all.

    The quarters are of one size, since many metrics depend on it. So a partition leaves out up to three prompts.
    """
    # NumPy promises that RandomState's stream never changes, so runs made years apart still pair.
    random, size = np.random.RandomState(0), prompts // 4
    quarter = np.append(np.repeat(np.arange(4), size), [-1] * (prompts - 4 * size))  # -1 for a prompt left out
    partitions = [random.permutation(quarter) for _ in range(PARTITIONS)]
    members = [np.isin(partition, part) for partition in partitions for part in _PARTS]
    return np.column_stack([np.ones(prompts, bool), *members])


def quarters(values: Values) -> Values:
    """Out of the values on all subsets, those on quarters, as [partitions, 4]."""
    return values.reshape(PARTITIONS, len(_PARTS))[:, :4]


def halves(values: Values) -> Values:
    """Out of the values on all subsets, those on complementary halves, as [..., splits, 2]."""
    return values.reshape(*values.shape[:-1], PARTITIONS, len(_PARTS))[..., 4:].reshape(*values.shape[:-1], -1, 2)


def subset_variance(values: Values, prompts: int) -> tuple[float, float]:
    """The variance of a metric over `prompts` prompts, and its degrees of freedom.

    Disjoint subsets are independent, so their differences give the variance at a quarter and at half the size
    without bias. A power law through those two gives it at the full size. For a mean that is the usual 1/n, but
    the variance of a count of collisions, such as distinct-4, does not fall at all.
    """
    at_quarter = quarters(values).var(axis=1, ddof=1).mean()
    at_half = halves(values).var(axis=1, ddof=1).mean()
    # The estimate is noisy both for the finite number of prompts and for that of partitions.
    freedom = 1 / (1 / max(1, prompts - 1) + 1 / (3 * PARTITIONS))
    if not (at_half > 0 and at_quarter > 0):
        return float(at_half + at_quarter), freedom
    exponent = np.clip(math.log2(at_quarter / at_half), 0, 2)
    return float(at_half * (2 * (prompts // 4) / prompts) ** exponent), freedom


def jackknife_variance(left_out: Values) -> float:
    """The variance of a metric, from its values without each prompt in turn."""
    return float((len(left_out) - 1) * left_out.var())


def without_interactions(left_out: Values, measure: Callable[[NDArray[np.bool_]], Values]) -> Values:
    """Narrow a jackknife by what it counts twice: the variance that pairs of prompts make (Efron and Stein, 1981).

    That variance shows when two small groups are left out apart and together. `measure` takes [prompts, subsets].
    """
    count, random = len(left_out), np.random.RandomState(0)
    if count < 4 or not (variance := jackknife_variance(left_out)) > 0:
        return left_out
    size = max(1, count // 16)
    group = np.column_stack([random.permutation(count) // size for _ in range(2 * PARTITIONS)])
    contrasts = measure(group > 1) - measure(group != 0) - measure(group != 1)
    pairs = contrasts.var(ddof=1) * math.comb(count, 2) / size**2
    return left_out.mean() + (left_out - left_out.mean()) * math.sqrt(np.fmax(0.5, 1 - pairs / variance))
