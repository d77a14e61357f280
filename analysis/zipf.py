"""How steeply token frequency falls with rank."""

import numpy as np

from analysis.texts import Estimate, Texts

_RANKS = 5000


def zipf(texts: Texts) -> Estimate:
    """Minus the least-squares slope of log count on log rank, over the 5,000 commonest tokens."""
    _, counts = np.unique(np.concatenate(texts.tokens), return_counts=True)
    if len(counts) < 2:
        return Estimate.missing(len(texts), "a slope needs two distinct tokens")
    counts = np.sort(counts)[::-1][:_RANKS]
    slope, _ = np.polyfit(np.log(np.arange(1, len(counts) + 1)), np.log(counts), deg=1)
    return Estimate(float(-slope), len(texts))
