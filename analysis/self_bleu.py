"""Self-BLEU (Zhu et al., 2018): how much each text resembles the others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from analysis.ngrams import Counts, count_ngrams
from analysis.texts import Estimate, Ids, Texts, note_empty

_SMOOTHING = 0.1  # NLTK's method 1 puts this in place of zero matches


def self_bleu(texts: Texts, order: int) -> Estimate:
    """The mean BLEU of each text against all others, as NLTK's `sentence_bleu` with smoothing method 1.

    Samples of one prompt are never each other's references: each sample index is a corpus of its own. The value
    grows with the size of a corpus, which is the `n` reported.
    """
    corpora = texts.by_sample
    if (n := min(map(len, corpora))) < 2:
        return Estimate.missing(n, "needs texts for two or more prompts")
    scores = np.empty(len(texts))
    for corpus in corpora:
        scores[corpus] = _bleu_against_the_rest([texts.tokens[row] for row in corpus], order)
    value = np.mean([scores[corpus].mean() for corpus in corpora])
    return Estimate(float(value), n, note_empty(texts.tokens, "scored 0"), scores)


def _bleu_against_the_rest(tokens: Sequence[Ids], order: int) -> NDArray[np.float64]:
    lengths = np.array([len(ids) for ids in tokens])
    matches = np.array([np.bincount(c.text, _clipped(c), len(tokens)) for c in count_ngrams(tokens, order)])
    possible = np.maximum(1, lengths - np.arange(order)[:, None])
    precision = np.exp(np.log(np.where(matches > 0, matches, _SMOOTHING) / possible).mean(axis=0))
    brevity = np.exp(np.minimum(0, 1 - _closest_other(lengths) / np.maximum(1, lengths)))
    return np.where(matches[0] > 0, brevity * precision, 0.0)


def _clipped(counts: Counts) -> Ids:
    """Cap each count at its n-gram's highest count in any other text.

    That is the lesser of the count itself and the n-gram's second highest, so no pairs of texts are needed.
    """
    size = counts.gram.max(initial=-1) + 1
    highest, lower = np.zeros(size, np.int64), np.zeros(size, np.int64)
    np.maximum.at(highest, counts.gram, counts.times)
    leads = counts.times == highest[counts.gram]
    np.maximum.at(lower, counts.gram[~leads], counts.times[~leads])
    second = np.where(np.bincount(counts.gram[leads], minlength=size) > 1, highest, lower)
    return np.minimum(counts.times, second[counts.gram])


def _closest_other(lengths: Ids) -> NDArray[np.float64]:
    """For each length, the nearest among the others; the shorter one on ties."""
    distinct, which, times = np.unique(lengths, return_inverse=True, return_counts=True)
    shorter, longer = np.append(-np.inf, distinct[:-1]), np.append(distinct[1:], np.inf)
    neighbour = np.where(distinct - shorter <= longer - distinct, shorter, longer)
    return np.where(times > 1, distinct, neighbour)[which]
