"""Finds the number or the formula that a text gives."""

import itertools
import re

from analysis.answers.numbers import numerals
from analysis.answers.spans import Answer, Span, stripped
from analysis.answers.typography import MARK, plain

_DELIMITED = re.compile(
    r"(?<!\\)\$\$?((?:\\.|[^$\\]){1,500}+)\$\$?(?!\d)|\\\((.{1,500}?)\\\)|\\\[(.{1,500}?)\\\]", re.DOTALL
)
# Commands, digits, signs and lone letters, up to a word or the end of a sentence.
_UNDELIMITED = re.compile(
    r"(?:\\text\{[^{}]{0,99}\}|\\[a-zA-Z]+|\\.|\b(?:sqrt|sin|cos|tan|log|ln|exp)(?=\()"
    r"|(?<![a-zA-Z'])(?![aI] \d)[a-zA-Z](?![a-zA-Z'])|(?<=\d)[a-z]{2}(?![a-z])|[.:](?=\d)|\*(?!\*)(?<!\*\*)"
    r"|[-\d+/^_=(){}\[\],<>|!% π√°²³±≤≥÷·\N{MULTIPLICATION SIGN}\N{MINUS SIGN}\N{EN DASH}])++"
)
_WORDS = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")
_TEXT = re.compile(r"\\(?:text|begin|end)\{[^{}]*\}")
_SYMBOL = re.compile(r"[^\W\d_]|[√∞±<>≤≥]|^[(\[{].*,.*[)\]}]$")
_ARITHMETIC = re.compile(r"\\(?:frac|div)|(?<=\d) ?x ?(?=\d)|(?<=\d)[eE](?=[-+]?\d)")
_TIME_OR_BASE = re.compile(r"\d+(?::\d+)+|\d+_\{?\d+\}?")
_EQUALS = re.compile(r"=|≈|\\approx")
_EQUATION = re.compile(r"[^=]*[-+][^=]*=[^=]+$")
_SEVERAL_EQUATIONS = re.compile(r"=[^=]{0,99}(?:, |;|\band\b|\bor\b)[^=]{0,99}=")
_PERCENT = re.compile(r" ?\\?%")


def marked_number(text: str) -> Answer | None:
    """What a mark holds, for a grader of numbers. Words, a list or a formula stay as they are, and so are wrong."""
    if number := only_number(text):
        return number
    return marked_formula(text) if re.search(r"[^\W\d_]|[√±]|\d!|, ", text) else None


def only_number(text: str) -> Answer | None:
    """The number of a text that gives just one, with any words and any equation that leads to it."""
    if _SEVERAL_EQUATIONS.search(text) or re.search(r"\d!+\s*$", text):
        return None
    start = max((sign.end() for sign in _EQUALS.finditer(text)), default=0)
    found = only_numeral(text[start:])
    return found.moved(start) if found else None


def marked_formula(text: str) -> Answer | None:
    value = " ".join(text.split()).removesuffix(".").lstrip(", ")
    if len(value) > 4 and value[:2] == value[-2:] == "**":
        value = value[2:-2].removesuffix(".")
    if delimited := _DELIMITED.fullmatch(value):
        value = delimited[delimited.lastindex or 0].strip()
    return Answer(value, stripped(text)) if value else None


def last_number(text: str) -> Answer | None:
    """If the last numeral is a part of a formula, that formula. If it is a part of anything else, nothing."""
    if not (numeral := next(numerals(text), None)):
        return None
    if numeral.spelling:
        return Answer(numeral.spelling, numeral.span)
    formula = _last_symbolic(text)
    return formula if formula and formula.span[0] <= numeral.span[1] and numeral.span[0] < formula.span[1] else None


def last_formula(text: str) -> Answer | None:
    """The last formula or number. Arithmetic that is yet to be done is no answer: it may only restate the question."""
    numeral, formula = next(numerals(text), None), _last_symbolic(text)
    if numeral and numeral.spelling and not (formula and _outranks(formula, numeral.span, text)):
        percent = "%" if _PERCENT.match(text, numeral.span[1]) else ""
        return Answer(numeral.spelling + percent, numeral.span)
    if formula and (not numeral or numeral.span[0] < formula.span[1]):
        return formula
    return marked_formula(text) if not numeral and len(text.split()) == 1 else None


def only_numeral(text: str) -> Answer | None:
    """None unless it has just one, which gives a number."""
    found = list(itertools.islice(numerals(text), 2))
    return Answer(found[0].spelling, found[0].span) if len(found) == 1 and found[0].spelling else None


def is_one_answer(sentence: str, words: int = 4) -> bool:
    """Whether a sentence gives one number, equation or formula and fewer than that many words, and so is no working."""
    if is_prose(sentence, words):
        return False
    run = _last_run(sentence)
    rest = sentence[: run[0]] + " " + sentence[run[1] :] if run else sentence
    return only_number(sentence) is not None if any(numerals(rest)) else bool(run)


def starts_with_its_number(text: str) -> bool:
    """Whether it is one number, and at most a unit after it."""
    number = only_number(text)
    return bool(number and not plain(text[: number.span[0]]).text.strip(f" {MARK}+"))


def is_prose(text: str, words: int = 3) -> bool:
    """Whether it has that many words outside LaTeX's commands."""
    return len(list(itertools.islice(_WORDS.finditer(_TEXT.sub("", text)), words))) == words


def _outranks(formula: Answer, number: Span, text: str) -> bool:
    """It does if it follows the number, or holds it between delimiters. Without those, its letters may be a unit."""
    is_delimited = text[: formula.span[0]].rstrip().endswith(("$", "\\(", "\\["))
    return formula.span[0] >= number[1] or (is_delimited and formula.span[1] >= number[1])


def _last_symbolic(text: str) -> Answer | None:
    """The last formula, unless its last side is made of numbers alone or breaks off."""
    if not (span := _last_run(text)) or not (formula := marked_formula(text[slice(*span)])):
        return None
    side = _EQUALS.split(formula.value)[-1].strip()
    is_equation = _EQUATION.match(formula.value) and _is_symbolic(_EQUALS.split(formula.value)[0])
    if not (is_equation or _is_symbolic(side) or _TIME_OR_BASE.fullmatch(side)):
        return None
    is_unfinished = re.search(r"[-+*/^_({\[,]$", side) or side.count("{") != side.count("}")
    return None if is_unfinished else formula.moved(span[0])


def _is_symbolic(formula: str) -> bool:
    return bool(_SYMBOL.search(_ARITHMETIC.sub("", plain(_TEXT.sub("", formula)).text)))


def _last_run(text: str) -> Span | None:
    """With or without dollar signs around it. Two prices in a sentence are not such signs."""
    *_, delimited = None, *(match for match in _DELIMITED.finditer(text) if not is_prose(match[0]))
    runs = reversed([match for match in _UNDELIMITED.finditer(text) if re.search(r"[\d\\π]", match[0])])
    bare = next((run for run in runs if re.search(r"[-+=\\π]", run[0]) or any(numerals(run[0]))), None)
    if delimited and (not bare or bare.start() < delimited.end()):
        return delimited.span(delimited.lastindex or 0)
    return (bare.start(), bare.start() + len(bare[0].rstrip(" ,"))) if bare else None
