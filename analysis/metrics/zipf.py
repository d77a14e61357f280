"""How steeply token frequency falls with rank."""

import math

import numpy as np

from analysis.estimate import Estimate, of_corpus
from analysis.metrics.ngrams import in_blocks, repeated_ngrams
from analysis.texts import Texts

RANKS = 5000


def zipf(texts: Texts) -> Estimate:
    """Minus the least-squares slope of log count on log rank, over the 5,000 commonest tokens."""
    repeated = repeated_ngrams(texts, 1)
    alone = texts.lengths - repeated.sum(axis=0)
    slopes = [
        _slope(np.append(counts[counts > 0], np.ones(min(RANKS, int(ones)))))
        for members in in_blocks(texts.members)
        for counts, ones in zip((repeated @ members).T, alone @ members, strict=True)
    ]
    if math.isnan(slopes[0]):
        return Estimate.missing(len(texts), "a slope needs two distinct tokens")
    return of_corpus(texts, 0 - np.array(slopes))


def _slope(counts: np.ndarray) -> float:
    if len(counts) < 2:
        return math.nan
    heights = np.log(np.sort(counts)[::-1][:RANKS])
    ranks = np.log(np.arange(1, len(heights) + 1))
    ranks -= ranks.mean()
    return ranks @ (heights - heights[0]) / (ranks @ ranks)
