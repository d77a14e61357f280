"""Reads a right answer strictly: all of it is understood, or it is refused."""

import functools
import re

from analysis.answers import formulas, marks, numbers
from analysis.errors import AnalysisError

NUMBER, SOLUTION, FORMULA, LETTER, WORDS = "a number", "a solution", "a formula", "a letter", "words"
LIST, DATE, SEVERAL = "a list", "a date", "several numbers"
WRITTEN_LIST = re.compile(r"""\[(['"]).*\1\]""")

_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|#{2,})|Err:\d{3}")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# A spreadsheet makes these of 3/4.
_DATE = re.compile(rf"(?i:\d\d?-{_MONTH}(?:-\d+)?|{_MONTH}-\d+)|\d{{4}}-\d\d-\d\d[ T]00:00:00")
_FULL_MONTH = re.compile(rf"\b{_MONTH}(?:uary|ruary|ch|il|e|y|ust|t?ember|ober)?\b")
_BRACKETED = re.compile(r"\(\$?[\d,.]*\d\)(?<!,\d\))(?<!,\d\d\))")
_DECIMAL_COMMA = re.compile(r"-?0,\d\d+")
_FORMULA = re.compile(r"[\\^=<>+*√π∞]|\d[a-z]\b|\d_\d|\d!|sqrt\(|^[(\[{].*\d.*[)\]}]$|^[-\d/ ]*[a-z]\b[-\d/ ]+$")


def refuse_damaged(answer: str) -> None:
    if not answer:
        raise AnalysisError("the answer is empty")
    if _ERROR.fullmatch(answer):
        raise AnalysisError(f"the answer {answer!r} is a spreadsheet's error")


@functools.lru_cache(maxsize=100_000)
def number(answer: str) -> str:
    """A number with its unit, or a sentence that declares one or holds just one."""
    _refuse_ambiguous(answer)
    if found := _number(answer):
        return found
    shown = repr(answer[-60:])
    if (its_kind := kind(answer)) == SOLUTION:
        raise AnalysisError(f"the answer {shown} does not mark one number. Set answer_pattern to say which counts")
    if its_kind == SEVERAL:
        raise AnalysisError(f"the answer {shown} reads as several numbers. Write it like 1234.5")
    raise AnalysisError(f"the answer {shown} holds no plain number. Choose another grader")


@functools.lru_cache(maxsize=100_000)
def formula(answer: str) -> str:
    _refuse_ambiguous(answer)
    if kind(answer) != SOLUTION:
        whole = formulas.marked_formula(answer)
        return whole.value if whole else answer
    sentence = marks.declared(answer)
    said = answer[slice(*sentence)] if sentence else answer
    if formulas.is_one_answer(said, words=100) and (found := formulas.last_formula(said)):
        return found.value
    raise AnalysisError(f"the answer {answer[-60:]!r} does not mark one result. Set answer_pattern to say which counts")


@functools.lru_cache(maxsize=100_000)
def kind(answer: str) -> str:
    if numbers.rational(answer) is not None:
        return NUMBER
    if re.fullmatch(r"\(?[A-Za-z][.)]?", answer):
        return LETTER
    if WRITTEN_LIST.fullmatch(answer):
        return LIST
    if _DATE.fullmatch(answer):
        return DATE
    has_numerals = any(numbers.numerals(answer))
    if formulas.is_prose(answer):
        return SOLUTION if has_numerals else WORDS
    if _number(answer) and "=" not in answer:
        return NUMBER
    if _FORMULA.search(answer) and (has_numerals or "\\" in answer or not re.search(r"[^\W\d]{2}|\+$", answer)):
        return FORMULA
    return SEVERAL if has_numerals and not formulas.is_prose(answer, 1) else WORDS


def _number(answer: str) -> str | None:
    sentence = marks.declared(answer)
    if sentence and formulas.is_one_answer(answer[slice(*sentence)]):
        answer = answer[slice(*sentence)]
    elif formulas.is_prose(answer):
        answer = answer if formulas.is_one_answer(answer, words=100) else ""
    elif _FULL_MONTH.search(answer) or not formulas.starts_with_its_number(answer.rpartition("=")[2]):
        return None  # a date, or a name like Apollo 11
    found = formulas.only_number(answer)
    return found.value if found else None


def _refuse_ambiguous(answer: str) -> None:
    if _DATE.fullmatch(answer):
        raise AnalysisError(f"the answer {answer!r} is a date, which a spreadsheet may have made of a fraction")
    if _BRACKETED.fullmatch(answer):
        raise AnalysisError(f"the answer {answer!r} may be a negative amount or a label. Write it without brackets")
    if _DECIMAL_COMMA.fullmatch(answer):
        raise AnalysisError(f"the answer {answer!r} has a decimal comma, or is a list. Write it like 0.125 or 0, 125")
