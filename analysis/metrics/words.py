"""How often a text repeats its own n-grams of whitespace words (Su et al., 2022).

In a text that is written without spaces, each character is a word.
"""

import dataclasses

import numpy as np

from analysis.metrics.base.estimators import of_sums
from analysis.metrics.base.texts import Texts, once_per_cell
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values
from analysis.text import scripts

_ORDERS = (2, 3, 4)


def rep(texts: Texts, order: int) -> Estimate:
    """1 - (sum of each text's distinct n-grams of words) / (sum of its n-grams)."""
    counts = _counts(texts)[0, _ORDERS.index(order)]
    return of_sums(texts, counts, lambda unique, total: 1 - unique / total, *_reasons(texts, counts[1], order))


def diversity(texts: Texts) -> Estimate:
    """The product of 1 - `rep_n` for n = 2, 3, 4."""
    counts = _counts(texts)[0]
    return of_sums(texts, counts.reshape(6, -1), _product, *_reasons(texts, counts[-1, 1], 4))


def diversity_simctg(texts: Texts) -> Estimate:
    """`diversity` as the SimCTG package has it: each text's last n-gram dropped, each `rep_n` rounded to 4 decimals."""
    counts = _counts(texts)[1]
    estimate = of_sums(texts, counts.reshape(6, -1), _product, *_reasons(texts, counts[-1, 1], 5))
    if not counts[-1, 1].any():
        return estimate
    # Only the value is rounded: steps of 0.0001 would swamp what one prompt of thousands changes.
    rounded = np.prod([1 - round(1 - unique / total, 4) for unique, total in (counts @ texts.weights).tolist()])
    return dataclasses.replace(estimate, value=float(rounded))


def _product(*sums: Values) -> Values:
    return np.prod(np.divide(sums[::2], sums[1::2]), axis=0)


def _reasons(texts: Texts, totals: Values, words: int) -> tuple[str, str]:
    """Why the value may be missing, and the note on texts that are too short."""
    return f"no text has {words} or more words", texts.note((totals == 0).sum(), f"under {words} words")


@once_per_cell
def _counts(texts: Texts) -> Values:
    """As [with and without the last n-gram, order, distinct and all, text]."""
    counts = []
    for text in texts.rows["text"]:
        words = scripts.words(text) if scripts.lacks_spaces([text]) else text.split()
        for order in _ORDERS:
            grams = list(zip(*(words[shift:] for shift in range(order)), strict=False))
            earlier = set(grams[:-1])
            counts.append([len(earlier) + len(set(grams[-1:]) - earlier), len(grams), len(earlier), len(grams[:-1])])
    return np.reshape(np.array(counts, float), (len(texts), len(_ORDERS), 2, 2)).transpose(2, 1, 3, 0)
