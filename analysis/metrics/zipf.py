"""How steeply token frequency falls with rank.

The slope does not scale with the number of texts in any simple way, because the ranks stop at 5,000. So its interval
cannot be extrapolated from halves and quarters, and comes from leaving out one prompt at a time.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from analysis.metrics.base.estimators import of_corpus
from analysis.metrics.base.texts import Ids, Texts
from analysis.metrics.ngrams import in_blocks, repeated_ngrams
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values, without_interactions

RANKS = 5000
_LOG_RANKS = np.log(np.arange(1, RANKS + 1))
_SUMS, _SQUARES = (np.append(0, np.cumsum(_LOG_RANKS**power)) for power in (1, 2))


def zipf(texts: Texts) -> Estimate:
    """Minus the least-squares slope of log count on log rank, over the 5,000 commonest tokens."""
    repeated = repeated_ngrams(texts, 1)
    alone = texts.lengths - repeated.sum(axis=0)

    def on(members: NDArray[np.float32]) -> Values:
        return np.array(
            [
                _coefficient(np.append(counts[counts > 0], np.ones(min(RANKS, int(ones)))))
                for block in in_blocks(members)
                for counts, ones in zip((repeated @ block).T, alone @ block, strict=True)
            ]
        )

    if math.isnan((values := on(texts.members))[0]):
        return Estimate.missing(len(texts), "a slope needs two distinct tokens")
    left_out = without_interactions(
        _left_out(texts, repeated, alone), lambda kept: on(kept[texts.prompt].astype(np.float32))
    )
    return dataclasses.replace(of_corpus(texts, values), left_out=left_out)


def _coefficient(counts: Values) -> float:
    heights = np.log(np.sort(counts)[::-1][:RANKS])
    return float(_fit(len(heights), heights.sum(), heights @ _LOG_RANKS[: len(heights)]))


def _fit(ranks: Ids | int, heights: Values, products: Values) -> Values:
    """From the number of ranks, the sum of the log counts, and the sum of their products with the log ranks."""
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = _SUMS[ranks] / ranks
        slope = (products - mean * heights) / (_SQUARES[ranks] - mean * _SUMS[ranks])
    return np.where(np.greater(ranks, 1), np.abs(slope), np.nan)


def _left_out(texts: Texts, repeated: sparse.csr_array, alone: Values) -> Values:
    """The coefficient without each prompt.

    The sorted counts are a staircase, whose step c is as wide as there are tokens with a count of c or more. A token
    that loses k of its count narrows the top k of its steps by one, so nothing needs sorting again.
    """
    # The staircase of all prompts. Both arrays are [highest count + 1].
    totals = repeated.sum(axis=1, dtype=np.float64).astype(np.int64)
    widths = np.cumsum(np.bincount(totals, minlength=2)[::-1])[::-1]
    widths[1] += int(alone.sum())
    rises = np.append([0, 0], np.diff(np.log(np.arange(1, len(widths)))))

    # By how much each prompt's absence narrows each step. Only the pairs that lose something are listed.
    prompt, step, lost = _narrowed_steps(texts, repeated, totals, len(widths))
    whole, narrowed = np.minimum(widths, RANKS), np.minimum(widths[step] - lost, RANKS)

    # The sums that the fit needs, each [prompts].
    vanished = np.bincount(prompt, lost * (step == 1), texts.prompts) + np.bincount(texts.prompt, alone)
    ranks = np.minimum(widths[1] - vanished.astype(np.int64), RANKS)
    heights = rises @ whole + np.bincount(prompt, rises[step] * (narrowed - whole[step]), texts.prompts)
    changes = rises[step] * (_SUMS[narrowed] - _SUMS[whole[step]])
    return _fit(ranks, heights, rises @ _SUMS[whole] + np.bincount(prompt, changes, texts.prompts))


def _narrowed_steps(texts: Texts, repeated: sparse.csr_array, totals: Ids, steps: int) -> tuple[Ids, Ids, Ids]:
    """Three arrays of one length: a prompt, a step, and how many tokens fall below that step without that prompt."""
    prompt_of_text = sparse.csr_array((np.ones(len(texts)), (np.arange(len(texts)), texts.prompt)))
    held = (repeated @ prompt_of_text).T.tocsr().tocoo()  # [prompts, tokens]
    times = held.data.astype(np.int64)
    top_steps = np.repeat(totals[held.col] + np.cumsum(times) - times, times) - np.arange(times.sum())
    keys, lost = np.unique(np.repeat(held.row.astype(np.int64), times) * steps + top_steps, return_counts=True)
    prompt, step = np.divmod(keys, steps)
    return prompt, step, lost
