"""How probable the model finds the texts."""

import numpy as np

from analysis.texts import Estimate, Texts


def perplexity(texts: Texts) -> Estimate:
    """exp(total negative log-probability / total tokens), given the prompt, end-of-sequence included."""
    losses = np.array([-np.sum(logprobs, dtype=np.float64) for logprobs in texts.rows["logprobs"]])
    lengths = np.array([len(logprobs) for logprobs in texts.rows["logprobs"]])
    if not lengths.sum():
        return Estimate.missing(len(texts), "there are no tokens")
    per_text = np.exp(losses / np.where(lengths > 0, lengths, np.nan))
    return Estimate(float(np.exp(losses.sum() / lengths.sum())), len(texts), per_text=per_text)
