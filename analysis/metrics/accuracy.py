"""Whether the texts give the right answers."""

import collections
import math

import numpy as np
from numpy.typing import NDArray

from analysis.metrics.base.estimators import of_mean, of_prompts
from analysis.metrics.base.texts import Texts, once_per_cell
from analysis.statistics.estimate import Estimate


def accuracy(texts: Texts) -> Estimate:
    """The share of texts whose answer is right."""
    return of_mean(texts, _correct(texts), "", _note(texts, "counted as wrong"))


def pass_at(texts: Texts, k: int) -> Estimate:
    """The chance that one of k samples is right, without bias (Chen et al., 2021). Any k up to `samples` will do."""
    samples, right = np.bincount(texts.prompt), np.bincount(texts.prompt, _correct(texts)).astype(int)
    if samples.min() < k:
        return Estimate.missing(len(texts), f"needs {k} samples of every prompt, and one has {samples.min()}")
    chances = [1 - math.comb(n - c, k) / math.comb(n, k) for n, c in zip(samples.tolist(), right.tolist(), strict=True)]
    return of_prompts(texts, chances, "", _note(texts, "counted as wrong"))


def majority_vote(texts: Texts) -> Estimate:
    """The share of prompts whose commonest answer is right (self-consistency). A tie of m that holds it counts 1/m."""
    given, correct, credit = given_answers(texts), _correct(texts), []
    for rows in texts.by_prompt:
        votes = collections.Counter((given[row], correct[row]) for row in rows if given[row] is not None)
        most = max(votes.values(), default=0)
        leaders = [right for (_, right), count in votes.items() if count == most]
        credit.append(sum(leaders) / max(1, len(leaders)))
    return of_prompts(texts, credit, "", _note(texts, "which cast no vote"))


def confident_wrong(texts: Texts) -> Estimate:
    """The share of texts with a wrong answer whose tokens the model gave a probability of `confidence` or more."""
    answered = np.array([answer is not None for answer in given_answers(texts)])
    confident = texts.rows["answer_prob"].to_numpy() >= texts.task.confidence
    return of_mean(texts, answered & confident & ~_correct(texts), "", _note(texts, "counted as not confident"))


@once_per_cell
def given_answers(texts: Texts) -> list[str | None]:
    return [found.value if (found := texts.task.find(text)) else None for text in texts.rows["text"]]


@once_per_cell
def _correct(texts: Texts) -> NDArray[np.bool_]:
    expected = {answer: texts.task.expected(str(answer)) for answer in texts.rows["answer"].unique()}
    pairs = zip(given_answers(texts), texts.rows["answer"], strict=True)
    return np.array([given == expected[answer] for given, answer in pairs])


def _note(texts: Texts, policy: str) -> str:
    return texts.note(given_answers(texts).count(None), f"without an answer, {policy}")
