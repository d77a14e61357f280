"""The built-in utilities of `mbr`. Each is the sentence-level form of the metric of that name."""

import functools
import types
from collections.abc import Sequence

import regex

from decoding.strategies.utility import Utility

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]\p{M}*"
"""A letter of a script without spaces, which counts as a word."""


class _Chrf(Utility):
    def pairwise(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        import fastchrf

        return fastchrf.pairwise_chrf([texts], [texts])[0]


class _Bleu(Utility):
    def pairwise(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        import sacrebleu

        texts = list(map(_spaced, texts))
        scorer = sacrebleu.BLEU(effective_order=True)
        return [[scorer.sentence_score(candidate, [reference]).score for reference in texts] for candidate in texts]


class _RougeL(Utility):
    def pairwise(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        from rouge_score import rouge_scorer, tokenizers

        stemmed = functools.cache(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize)

        @functools.cache
        def tokenize(text: str) -> list[str]:
            words = regex.findall(r"[\p{L}\p{M}\p{N}]+", _spaced(text.lower()))
            return [stemmed(word)[0] if word.isascii() else word for word in words]

        score = rouge_scorer.RougeScorer(["rougeLsum"], tokenizer=types.SimpleNamespace(tokenize=tokenize)).score
        return [[score(reference, candidate)["rougeLsum"].fmeasure for reference in texts] for candidate in texts]


UTILITIES: dict[str, type[Utility]] = {"chrf": _Chrf, "bleu": _Bleu, "rouge_l": _RougeL}


def _spaced(text: str) -> str:
    return regex.sub(_UNSPACED, r" \g<0> ", text)
