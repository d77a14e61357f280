"""How probable a model finds the texts."""

import numpy as np

from analysis.metrics.base.estimators import of_mean, of_sums
from analysis.metrics.base.texts import Texts
from analysis.metrics.trace import NO_TOKENS, token_sums
from analysis.statistics.estimate import Estimate


def perplexity(texts: Texts) -> Estimate:
    """exp(total negative log-probability / total tokens), given the prompt, end-of-sequence included."""
    sums, counts = token_sums(texts, "logprobs")
    return of_sums(texts, [sums, counts], lambda total, count: np.exp(-total / count), NO_TOKENS, _note(texts, counts))


def coherence(texts: Texts) -> Estimate:
    """The mean over texts of the mean log-probability of a token, given the prompt (Su and Collier, 2023)."""
    sums, counts = token_sums(texts, "logprobs")
    return of_mean(texts, sums / np.where(counts > 0, counts, np.nan), NO_TOKENS, _note(texts, counts))


def _note(texts: Texts, counts: np.ndarray) -> str:
    return texts.note((counts == 0).sum(), "empty, left out")
