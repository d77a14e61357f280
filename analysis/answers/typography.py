"""Rewrites the many ways of setting a formula, in Unicode, LaTeX, Markdown and HTML, into one."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import regex

from analysis.answers.spans import Span

MARK = "¤"
"""Stands for a currency, a formula's delimiter or emphasis. Each may stand beside a number, and none inside one."""

_WRAPPER = r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|boxed|fbox|underline)\ ?\{"
_ITALIC = r"(?<![\w)*])\*(?=[^\s*])"


def _compatible(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def _fraction(text: str) -> str:
    return r"\frac{{{}}}{{{}}}".format(*_compatible(text).split("\N{FRACTION SLASH}"))


_REWRITES: list[tuple[str, str | Callable[[str], str]]] = [
    (r"<<[^<>]{0,200}>>", ""),  # GSM8K's notes for a calculator
    (r"<sup>", "^{"),
    (r"<sub>", "_{"),
    (r"</su[pb]>", "}"),
    (r"<\|[^|<>]{1,40}\|>|</?[a-zA-Z][a-zA-Z_]{0,30}/?>", MARK),
    (r"\{,\}|,\\!\ ?|\N{ARABIC THOUSANDS SEPARATOR}", ","),
    (r"\{\.\}|\N{ARABIC DECIMAL SEPARATOR}", "."),
    (rf"{_WRAPPER}|\}}(?<={_WRAPPER}[^{{}}]{{0,200}}\}})|\\(?:left|right|displaystyle)\b|\\!|\p{{Cf}}", ""),
    (r"\\approx|≈|[-=]>|→|⇒|\\(?:[rR]ightarrow|implies)\b", "="),
    (r"(?<=\d\ ?)(?:[~\N{FULLWIDTH TILDE}\N{WAVE DASH}]|\\sim)(?=\ ?\d)", "-"),
    (r"[\N{MINUS SIGN}\p{Pd}--[-\N{EM DASH}]]", "-"),
    (r"(?:\\[,;:\ ]|\\q?quad\b|[~\t\r\p{Zs}])++", " "),
    (r"\\[dtc]frac", r"\frac"),
    (r"\\(?:ldots|cdots|dots)\b|…", "..."),
    (r"\\times|\\cdot|[·⋅∙\N{ASTERISK OPERATOR}]", "\N{MULTIPLICATION SIGN}"),
    (r"[\N{FRACTION SLASH}\N{DIVISION SLASH}]", "/"),
    (r"\^\ ?(?:\\circ|\{\\circ\})|\\degree\b|[º˚]", "°"),
    (r"\\%", "%"),
    (r"\N{RIGHT SINGLE QUOTATION MARK}", "'"),
    (r"\\?\$|\\[()\[\]]|\\(?:euro|pounds)\b|\*\*++|__++|`|\p{Sc}", MARK),
    (r"(?<![a-zA-Z])(?:USD|EUR|GBP|INR|RMB|CHF|Rs\.?)(?![a-zA-Z])|(?<!\w)_(?=[-\d])|(?<=\d)_(?![\w{])", MARK),
    (rf"{_ITALIC}(?=[^*]{{1,80}}(?<=\S)\*(?![\w(]))|\*(?<={_ITALIC}[^*]{{1,80}}(?<=\S)\*)(?![\w(])", MARK),
    (r"[⁰¹²³⁴-⁹⁺⁻]++", lambda text: f"^{{{_compatible(text)}}}"),
    (r"[₀-₉]++", lambda text: f"_{{{_compatible(text)}}}"),
    (r"[¼-¾⅐-⅞]", _fraction),
    # The wide comma ends a clause, and never separates thousands.
    (r"[\N{FULLWIDTH COMMA}、]", ", "),
    (r"[\uff01-\uff5e]", _compatible),
    (r"[\d--[0-9]]", lambda digit: str(int(digit))),
]
_ANY = regex.compile("|".join(f"({pattern})" for pattern, _ in _REWRITES), regex.V1)


class Plain(NamedTuple):
    text: str
    sources: list[Span]
    """Where each of its characters came from."""

    def source(self, start: int, end: int) -> Span:
        return self.sources[start][0], self.sources[end - 1][1]


def plain(text: str) -> Plain:
    pieces: list[str] = []
    sources: list[Span] = []
    done = 0
    for match in _ANY.finditer(text):
        rewrite = _REWRITES[match.lastindex - 1][1]
        piece = rewrite if isinstance(rewrite, str) else rewrite(match[0])
        pieces += text[done : match.start()], piece
        sources += [(place, place + 1) for place in range(done, match.start())] + [match.span()] * len(piece)
        done = match.end()
    return Plain("".join(pieces) + text[done:], sources + [(place, place + 1) for place in range(done, len(text))])
