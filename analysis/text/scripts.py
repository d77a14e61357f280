"""Words in any script, also in those that are written without spaces."""

import unicodedata
from collections.abc import Iterable

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
_WORD = regex.compile(rf"(?={_UNSPACED})\p{{L}}\p{{M}}*|(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}]\p{{M}}*)+")
_MUCH, _RARE = 0.3, 0.002


def words(text: str) -> list[str]:
    """Runs of letters and digits. Where a script has no spaces, each letter is one."""
    return list(_WORD.findall(unicodedata.normalize("NFC", text)))


def lacks_spaces(texts: Iterable[str]) -> bool:
    return _share(_UNSPACED, texts) > _MUCH


def has_only_loanwords(texts: Iterable[str]) -> bool:
    """Whether letters beyond a to z are as rare as in English."""
    return _share(r"[^\P{L}a-zA-Z]", texts) < _RARE


def is_chinese(texts: list[str]) -> bool:
    return _share(r"\p{Han}", texts) > 0.9 * _share(_UNSPACED, texts) > 0


def _share(script: str, texts: Iterable[str]) -> float:
    text = "".join(texts)
    return 0.0 if text.isascii() else len(regex.findall(script, text)) / len("".join(text.split()) or " ")
