"""What each built-in metric means, in a sentence, for the report and for a paper's methods."""

import re
from typing import Any

# By a pattern of names, whose first group may be filled in.
_DEFINITIONS = {
    "perplexity": "The exponential of a token's mean negative log-probability, given the prompt and before any rule.",
    "coherence": "The mean over texts of the mean log-probability of a token, given the prompt.",
    "mauve": "How alike the texts and the human ones are as distributions, in a model's features.",
    r"self_bleu(\d)": "The mean BLEU-{} of each text against all others. A higher value means less diverse texts.",
    r"distinct_(\d)": "Distinct {}-grams of tokens as a share of all, pooled over the texts.",
    r"singleton_(\d)": "The share of {}-grams of tokens that occur only once in all the texts.",
    "zipf": "How steeply a token's frequency falls with its rank. A higher value means a narrower vocabulary.",
    "repetition": "The share of texts that end in three or more copies of a phrase.",
    "repetition_degen": "The share of texts that end in a loop, as the script of Holtzman et al. detects it.",
    "loop_rate": "The share of texts with a loop anywhere: a phrase three times in a row, or ten with other numbers.",
    "loop_share": "The share of all tokens that lie inside a loop.",
    "compression": "A text's size over its size after gzip, as a mean over texts. Repetition raises it.",
    "cut_off": "The share of texts that reached the cap on new tokens.",
    "thought_length": "The mean number of tokens before the end of a text's thought.",
    "loop_start": "The mean token at which the final loop begins, among the texts that have one.",
    r"rep_(\d)": "The share of {}-grams of words that repeat an earlier one of the same text.",
    "diversity": "The product of the shares of 2-, 3- and 4-grams of words that are new in their text.",
    "diversity_simctg": "The product of the shares of new 2-, 3- and 4-grams of words, as SimCTG computes it.",
    "sample_self_bleu4": "The mean BLEU-4 of each sample against the other samples of its prompt.",
    "unique_samples": "The share of a prompt's samples that are distinct.",
    "length": "The mean number of tokens in a text.",
    "eos_rate": "The share of texts that the model ended itself.",
    "entropy": "The mean entropy of the model's next token in nats, before any rule.",
    "kept_size": "The mean number of tokens that the rules left to draw from.",
    "kept_mass": "The model's mean probability of the tokens that the rules left.",
    "acceptance_rate": "The share of a draft model's tokens that were accepted.",
    "accuracy": "The share of texts whose answer is right. A text without an answer is wrong.",
    r"pass@(\d+)": "The chance that at least one of {} samples is right.",
    r"maj@(\d+)": "The chance that the commonest answer of {} samples is right.",
    r"best@(\d+)": "The chance that the best of {} samples is right.",
    "majority_vote": "The share of prompts for which the commonest answer of all samples is right.",
    "confident_wrong": "The share of texts with a wrong answer that the model gave a high probability.",
    "invented_names": "The share of texts whose code takes a name from an installed module that has none such.",
    "unknown_packages": "The share of texts whose code imports a package that is not installed.",
    "choice_accuracy": "The share of prompts whose right choice is the likeliest under the strategy.",
    "choice_accuracy_norm": "The share of prompts whose right choice is the likeliest for its length in characters.",
    "choice_mass": "The mean share of the choices' probability that lies on the right ones.",
    "human_kept": "The share of the human text's tokens that the rules would have left to draw from.",
    "bleu": "Corpus BLEU from sacreBLEU: the precision of word n-grams against the references.",
    "chrf": "Corpus chrF from sacreBLEU: the F-score of character n-grams against the references.",
    r"rouge(\d)": "The mean F-score of stemmed {}-grams of words against the reference.",
    "rouge_l": "The mean F-score of the longest common subsequences with the reference's lines (ROUGE-Lsum).",
    "win_rate": "How often the judge prefers a text to its reference, where a tie counts half.",
    "win_rate_lc": "The win rate at equal length, from a logistic fit on the difference in characters.",
    "match_rate": "The share of texts that match their pattern or schema whole.",
    "cost": "The mean number of tokens that went through a model for one text, kept or not, its prompt aside.",
    "reward_calls": "The mean number of texts, whole or begun, whose reward was computed to give one text.",
}


def definition(name: str) -> str:
    """It is empty for a name that no built-in metric has."""
    found = ((re.fullmatch(pattern, name), sentence) for pattern, sentence in _DEFINITIONS.items())
    return next((sentence.format(*match.groups()) for match, sentence in found if match), "")


def meaning(estimate: Any) -> str:
    """Of a stored estimate. A user's metric has its docstring, and a note says what ranked the samples."""
    said = str(estimate["summary"] or definition(estimate["metric"]))
    basis = re.search(r"ranked by [\w -]+|against the (?:reference|prompt)", estimate["note"])
    return f"{said} Here texts are {'set ' if basis[0].startswith('against') else ''}{basis[0]}." if basis else said
