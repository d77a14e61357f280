"""What a cell's rules make of given text. These metrics read no generated text, and have one value a prompt."""

import numpy as np
from scipy import special

from analysis.answers.choices import index_of, letter_of
from analysis.answers.readers import AnswerKey, answer_keys
from analysis.metrics.base.estimators import of_sums
from analysis.metrics.base.texts import Texts, once_per_cell
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values


def choice_accuracy(texts: Texts) -> Estimate:
    """The share of prompts whose right choice has the highest log-probability under the cell's rules."""
    return _accuracy(texts, per_character=False)


def choice_accuracy_norm(texts: Texts) -> Estimate:
    """The share of prompts whose right choice has the highest log-probability per character under the cell's rules."""
    return _accuracy(texts, per_character=True)


def choice_mass(texts: Texts) -> Estimate:
    shares = []
    for key, logprobs in zip(answer_keys(texts.rows), texts.rows["choice_logprobs"], strict=True):
        right = _right_choices(texts, key)
        chances = special.softmax(logprobs) if np.max(logprobs) > -np.inf else np.zeros(len(logprobs))
        shares.append(min(1.0, chances @ [choice in right for choice in key.choices]))
    return _once_a_prompt(texts, np.array(shares), np.ones(len(texts)), _note_all_cut(texts, per_character=False))


def human_kept(texts: Texts) -> Estimate:
    """The share of the human continuations' tokens that the cell's rules keep."""
    kept = texts.rows["human_is_kept"]
    return _once_a_prompt(texts, kept.map(sum).to_numpy(float), kept.map(len).to_numpy(float))


@once_per_cell
def likeliest_choices(texts: Texts, per_character: bool) -> list[list[str]]:
    """The letters of each row's likeliest choices. There are several in a tie, and none if the rules cut them all."""
    likeliest = []
    for choices, logprobs in zip(texts.rows["choices"], texts.rows["choice_logprobs"], strict=True):
        scores = np.asarray(logprobs, float)
        if per_character:  # an empty choice has no such score
            lengths = np.array(list(map(len, choices)))
            scores = np.where(lengths > 0, scores / np.maximum(lengths, 1), -np.inf)
        likeliest.append([letter_of(int(i)) for i in np.flatnonzero((scores == scores.max()) & (scores > -np.inf))])
    return likeliest


def credit(texts: Texts, per_character: bool) -> list[float]:
    """For each row, the share of its likeliest choices that are right."""
    shares = []
    for key, letters in zip(answer_keys(texts.rows), likeliest_choices(texts, per_character), strict=True):
        right = _right_choices(texts, key)
        shares.append(sum(key.choices[index_of(letter)] in right for letter in letters) / max(1, len(letters)))
    return shares


def _right_choices(texts: Texts, key: AnswerKey) -> set[str]:
    return {key.choices[index_of(letter)] for letter in texts.grading.reader.expected(key)}


def _accuracy(texts: Texts, per_character: bool) -> Estimate:
    credits = np.array(credit(texts, per_character))
    return _once_a_prompt(texts, credits, np.ones(len(texts)), _note_all_cut(texts, per_character))


def _note_all_cut(texts: Texts, per_character: bool) -> str:
    count = sum(not likeliest_choices(texts, per_character)[rows[0]] for rows in texts.by_prompt)
    return f"{count} of {texts.prompts} prompts have every choice cut by the rules, counted as wrong" if count else ""


def _once_a_prompt(texts: Texts, part: Values, whole: Values, *notes: str) -> Estimate:
    once = ~texts.rows["prompt_id"].duplicated().to_numpy() / texts.weights
    return of_sums(texts, [part * once, whole * once], np.divide, "no tokens", *notes, by_sample=False)
