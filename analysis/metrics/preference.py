"""How often a judge prefers a text to its reference."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from analysis.metrics.base.estimators import of_corpus, of_mean
from analysis.metrics.base.texts import Texts
from analysis.statistics.estimate import Estimate

_NO_VERDICT = "no reply of the judge ends in a verdict"
_RIDGE = np.diag([1e-6, 1e-3])
"""For each text, on the intercept and on the slope. It keeps the fit finite where length alone tells the winner."""
_NEWTON_STEPS = 30


def win_rate(texts: Texts) -> Estimate:
    """How often the judge prefers a text to its reference, over both orders. A tie counts half."""
    wins = _wins(texts)
    return of_mean(texts, wins, _NO_VERDICT, _note(texts, wins))


def win_rate_lc(texts: Texts) -> Estimate:
    """The win rate that texts as long as their references would have (Dubois et al., 2024)."""
    wins = _wins(texts)
    if not (is_judged := ~np.isnan(wins)).any():
        return Estimate.missing(len(texts), _NO_VERDICT)
    pairs = zip(texts.replies, texts.references, strict=True)
    longer = np.array([len(reply) - len(references[0]) for reply, references in pairs])[is_judged]
    features = np.stack([np.ones(len(longer)), np.tanh(longer / (longer.std() or np.inf))], axis=1)  # [texts, 2]
    weights = (texts.members * texts.weights[:, None])[is_judged].T  # [1 + SUBSETS, texts]
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(weights / weights.sum(axis=1, keepdims=True))
    fitted = np.zeros((len(weights), 2))
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(fitted @ features.T)
        gradient = (weights * (chances - wins[is_judged])) @ features + fitted @ _RIDGE
        curvature = np.einsum("st,ti,tj->sij", weights * chances * (1 - chances), features, features, optimize=True)
        fitted -= np.clip(np.linalg.solve(curvature + _RIDGE, gradient[..., None])[..., 0], -2, 2)
    values = np.where(weights.any(axis=1), special.expit(fitted[:, 0]), np.nan)
    is_one_sided = longer.min() > 0 or longer.max() < 0
    guess = "every text is longer than its reference, or every one shorter, so this extrapolates" * bool(is_one_sided)
    return of_corpus(texts, values, _note(texts, wins), guess, n=int(is_judged.sum()))


def _wins(texts: Texts) -> NDArray[np.float64]:
    """One order alone would carry the judge's liking for a position."""
    return np.array(texts.rows["preference"].tolist(), float).mean(axis=1)


def _note(texts: Texts, wins: NDArray[np.float64]) -> str:
    return texts.note(int(np.isnan(wins).sum()), "left out, for which the judge did not give both verdicts")
