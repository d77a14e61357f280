"""How much of the text is new: n-grams pooled over a cell, and whole samples of one prompt."""

import math

import numpy as np

from analysis.metrics.base.estimators import of_corpus, of_prompts
from analysis.metrics.base.texts import Texts, once_per_cell
from analysis.metrics.ngrams import EVERYWHERE, in_blocks, repeated_ngrams, total_ngrams
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values

NO_SAMPLES = "needs two or more samples of a prompt"


def distinct(texts: Texts, order: int) -> Estimate:
    """Distinct n-grams over all n-grams, pooled over texts (Li et al., 2016)."""
    return _estimate(texts, order, _shares(texts, order)[0])


def singleton(texts: Texts, order: int) -> Estimate:
    """N-grams seen exactly once over all n-grams, which the script of Holtzman et al. calls distinct."""
    return _estimate(texts, order, _shares(texts, order)[1])


def unique_samples(texts: Texts) -> Estimate:
    """Distinct texts over all samples of one prompt, as a mean over prompts."""
    shares = [
        len({texts.tokens[row].tobytes() for row in rows}) / len(rows) if len(rows) > 1 else math.nan
        for rows in texts.by_prompt
    ]
    return of_prompts(texts, shares, NO_SAMPLES)


def _estimate(texts: Texts, order: int, values: Values) -> Estimate:
    if math.isnan(values[0]):
        return Estimate.missing(len(texts), f"no text has {order} or more tokens")
    return of_corpus(texts, values, texts.note((texts.lengths < order).sum(), "too short to add an n-gram"))


@once_per_cell
def _shares(texts: Texts, order: int) -> Values:
    """Distinct n-grams and singletons over all n-grams, as [2, subsets]."""
    repeated = repeated_ngrams(texts, order)  # [n-grams, texts]
    total = total_ngrams(texts, order).astype(float)  # [texts]

    # An n-gram that very many prompts have is in every subset several times. The others are counted in each subset.
    is_everywhere = np.diff(repeated.indptr) >= EVERYWHERE * np.bincount(texts.prompt).max()
    counted, found = repeated[~is_everywhere], []
    for members in in_blocks(texts.members):
        counts = counted @ members  # [n-grams, subsets in the block]
        present = (counts > 0).sum(axis=0, dtype=np.int32) + is_everywhere.sum()
        found.append([present, (counts == 1).sum(axis=0, dtype=np.int32)])

    # An n-gram that occurs once in the whole cell is both distinct and a singleton.
    once, totals = np.array([total - repeated.sum(axis=0), total]) @ texts.members
    return (np.concatenate(found, axis=1) + once) / np.where(totals > 0, totals, np.nan)
