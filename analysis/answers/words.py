"""Spells an answer in words so that two which differ only in their form are equal."""

import unicodedata

import regex

from analysis.answers.numbers import numerals, spelled
from analysis.answers.spans import without_text_commands

# What holds a number together stays, and so does the end of `C#` or `A-`.
_PUNCTUATION = regex.compile(r"(?!(?<=\d)[-.,:/^]\d|(?<!\w)-\d|(?<=\b\w\w?)[#-](?!\w))[\p{P}\p{Sc}\p{Sk}\p{Cf}|~°]")
_ARTICLE = regex.compile(r"\b(?:a|an|the)\b(?=\s+\S)")


def normalised(text: str) -> str:
    """As in SQuAD, without case, punctuation and articles. A number keeps its value, and `?` is not made empty."""
    pieces, end = list[str](), len(text := without_text_commands(text))
    for numeral in numerals(text):
        if numeral.value is not None:
            pieces += text[numeral.span[1] : end], spelled(numeral.value)
            end = numeral.span[0]
    text = unicodedata.normalize("NFKC", text[:end] + "".join(reversed(pieces))).casefold()
    return " ".join(_ARTICLE.sub(" ", _PUNCTUATION.sub("", text)).split() or text.split())
