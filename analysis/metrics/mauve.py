"""MAUVE (Pillutla et al., 2021): how far model text and human text overlap among a model's features."""

import dataclasses
import itertools
import warnings

import numpy as np
from numpy.typing import NDArray
from scipy import special

from analysis.keys import HUMAN
from analysis.metrics.base.estimators import of_corpus
from analysis.metrics.base.texts import Ids, Texts
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values

_SEEDS = 5
# The defaults of the authors' package, mauve-text.
_TEXTS_PER_CLUSTER = 10
_VARIANCE_KEPT = 0.9
_SCALING = 5
_MIXTURES = np.linspace(1e-6, 1 - 1e-6, 25)
_FEWEST = 2 * _TEXTS_PER_CLUSTER


def mauve(texts: Texts) -> Estimate:
    """The area under the divergence frontier between these texts and the human ones, as a mean over 5 clusterings.

    Each sample index is set against the human texts apart.
    """
    human = texts.reference
    if human is None or texts.rows["strategy"].iloc[0] == HUMAN:
        return Estimate.missing(len(texts), "needs a human row" if human is None else "the human text is the reference")
    reference, corpora = _filled(human, np.arange(len(human))), [_filled(texts, rows) for rows in texts.by_sample]
    if (n := min(map(len, [reference, *corpora]))) < _FEWEST:
        return Estimate.missing(n, f"needs {_FEWEST} or more human and model texts that are not empty")
    scores = np.array([_scores((human, reference), (texts, rows)) for rows in corpora])  # [samples, seeds, subsets]
    values = scores.mean(axis=0)
    spread = f"{values[:, 0].min():.3f} to {values[:, 0].max():.3f} over {_SEEDS} clustering seeds"
    unlike = "" if len(human) == len(texts.by_sample[0]) else f"against {len(human)} human texts"
    estimate = of_corpus(
        texts, values.mean(axis=0), spread, unlike, texts.note_empty("left out"), texts.note_surplus(), n=n
    )
    # Other texts would be clustered otherwise, under every seed. So more seeds do not shrink this part of the variance.
    return dataclasses.replace(estimate, noise=float(values[:, 0].var(ddof=1)), by_sample=scores[..., 0].mean(axis=1))


def _filled(texts: Texts, rows: Ids) -> Ids:
    """An empty text has no features. Clustering depends on the order of the others, so they are sorted."""
    features = [np.asarray(of_text, np.float32).tobytes() for of_text in texts.rows["features"].iloc[rows]]
    return np.array([row for content, row in sorted(zip(features, rows, strict=True)) if content], int)


def _scores(*sides: tuple[Texts, Ids]) -> Values:
    """As [seeds, subsets]. A subset is counted in as many clusters as a corpus of its size would have."""
    points = _reduced(np.vstack([np.stack(texts.rows["features"].iloc[rows].tolist()) for texts, rows in sides]))
    members = [texts.members[rows] for texts, rows in sides]  # for each side, [texts, subsets]
    sizes = 2.0 ** np.round(np.log2(np.maximum(sides[0][0].members.mean(axis=0), 1 / 4)))  # [subsets]: 1, 1/2 or 1/4
    clusters = np.maximum(2, np.round(sizes * min(map(len, members)) / _TEXTS_PER_CLUSTER)).astype(int)
    scores = np.empty((_SEEDS, len(clusters)))
    for seed, count in itertools.product(range(_SEEDS), np.unique(clusters)):
        labels = _cluster(points, count, seed, starts=5 if count == clusters[0] else 1)
        one_hot = np.split(np.eye(count, dtype=np.float32)[labels], [len(members[0])])  # for each side, [texts, count]
        subsets = clusters == count
        histograms = (side[:, subsets].T @ label for side, label in zip(members, one_hot, strict=True))
        scores[seed, subsets] = _area(*histograms)
    return scores


def _reduced(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """At unit norm, on the principal components that hold most of the variance."""
    from sklearn import decomposition, preprocessing  # it takes seconds to import, and only MAUVE needs it

    points = preprocessing.normalize(features)
    with np.errstate(invalid="ignore"):  # features that are all the same have no variance to share out
        pca = decomposition.PCA(random_state=0).fit(points)
    components = np.argmax(np.cumsum(pca.explained_variance_ratio_) >= _VARIANCE_KEPT) + 1
    return pca.transform(points)[:, :components]


def _cluster(points: NDArray[np.float32], count: int, seed: int, starts: int) -> Ids:
    from sklearn import cluster, exceptions

    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):  # of repeated texts
        return cluster.KMeans(count, init="random", n_init=starts, max_iter=500, random_state=seed).fit(points).labels_


def _area(*counts: NDArray[np.float32]) -> Values:
    """MAUVE of pairs of histograms, each [pairs, clusters]."""
    with np.errstate(invalid="ignore"):
        p, q = (side / side.sum(axis=1, keepdims=True, dtype=np.float64) for side in counts)
    mixtures = _MIXTURES[:, None, None] * p[None] + (1 - _MIXTURES[:, None, None]) * q[None]
    x, y = (np.exp(-_SCALING * special.rel_entr(side[None], mixtures).sum(axis=2)) for side in (p, q))
    zeros, ones = np.zeros((1, len(p))), np.ones((1, len(p)))
    return np.minimum(1, np.trapezoid(np.vstack([ones, y, zeros]), np.vstack([zeros, x, ones]), axis=0))
