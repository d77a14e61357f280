"""How texts end, and what the decoder saw on the way."""

import numpy as np

from analysis.metrics.base.estimators import of_mean, of_sums
from analysis.metrics.base.texts import UNSURE_ENDING, Texts
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values

NO_TOKENS = "there are no tokens"


def length(texts: Texts) -> Estimate:
    """The mean number of tokens."""
    return of_mean(texts, texts.lengths)


def eos_rate(texts: Texts) -> Estimate:
    """The share of texts that the model ended with an end-of-sequence id."""
    if UNSURE_ENDING in texts.rows and (unsure := int(texts.rows[UNSURE_ENDING].sum())):
        reason = "end with 'stop', which may be the end of the text or a stop string. Give their tokens, or eos"
        return Estimate.missing(len(texts), texts.note(unsure, reason))
    return of_mean(texts, texts.rows["finish_reason"] == "eos")


def cut_off(texts: Texts) -> Estimate:
    return of_mean(texts, texts.rows["finish_reason"] == "length")


def cost(texts: Texts) -> Estimate:
    """The mean number of tokens put through a model for one text, its prompt aside."""
    return of_mean(texts, texts.rows["cost"].to_numpy(float))


def reward_calls(texts: Texts) -> Estimate:
    """The mean number of texts whose reward a search asked for, to give one."""
    return of_mean(texts, texts.rows["reward_calls"].to_numpy(float))


def match_rate(texts: Texts) -> Estimate:
    """The share of texts that match their pattern or schema whole. The others were cut off or stopped before."""
    return of_mean(texts, texts.rows["matched"].to_numpy(float))


def entropy(texts: Texts) -> Estimate:
    """The entropy of the model's distribution in nats, as a mean over all steps."""
    return of_sums(texts, token_sums(texts, "entropy"), np.divide, NO_TOKENS)


def kept_size(texts: Texts) -> Estimate:
    """How many tokens the rules left to draw from, as a mean over all steps."""
    return of_sums(texts, token_sums(texts, "kept_size"), np.divide, NO_TOKENS)


def kept_mass(texts: Texts) -> Estimate:
    """The model's probability of the tokens that the rules left, as a mean over all steps."""
    return of_sums(texts, token_sums(texts, "kept_mass"), np.divide, NO_TOKENS)


def acceptance_rate(texts: Texts) -> Estimate:
    """The share of a draft model's proposals that were accepted, among those that were judged."""
    verdicts = [[verdict for verdict in trace if verdict is not None] for trace in texts.rows["accepted"]]
    counts = [list(map(sum, verdicts)), list(map(len, verdicts))]
    return of_sums(texts, counts, np.divide, "no draft model proposed tokens")


def token_sums(texts: Texts, column: str) -> tuple[Values, Values]:
    """For each text, the sum of a column that has a number for each token, and how many there are."""
    traces = texts.rows[column]
    return np.array([np.sum(trace, dtype=np.float64) for trace in traces]), np.array(list(map(len, traces)), float)
