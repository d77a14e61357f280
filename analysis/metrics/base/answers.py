"""Finds the answer in a text, in a form that can be compared."""

import dataclasses
import re
from fractions import Fraction
from typing import NamedTuple

from analysis.errors import AnalysisError

# A dash after a word, a digit or a bracket is a hyphen or a subtraction, and no sign.
_NUMBER = re.compile(
    r"(?:(?<![\w)\]])[-\N{MINUS SIGN}]\$?)?"
    r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|/0*[1-9]\d*)?|(?<![\w.])\.\d+)"
)
_LONGEST_NUMBER = 1000  # a model that loops can write more digits than Python converts


class Answer(NamedTuple):
    value: str
    """Equal for equal answers: `1,000.0` is `1000`, and text is in lower case."""
    span: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Task:
    """How answers are read and judged."""

    pattern: str | None = None
    """A regular expression, whose last match or that match's first group is the answer. None means the last number."""
    confidence: float = 0.9
    """The probability from which an answer counts as confident."""

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise AnalysisError(f"the answer pattern {self.pattern!r} is not a regular expression: {error}") from None

    def find(self, text: str) -> Answer | None:
        matches = [match for match in re.finditer(self.pattern or _NUMBER, text) if match[0]]
        if not matches:
            return None
        last = matches[-1]
        group = next((number for number, part in enumerate(last.groups(), 1) if part is not None), 0)
        value = _canonical(last[group])
        return Answer(value, last.span(group)) if value else None

    def expected(self, answer: str) -> str:
        """The right answer, from a worked solution or from the bare answer."""
        if not self.pattern and re.fullmatch(r"[-+$\d\s.,eE']+", answer) and len(_NUMBER.findall(answer)) > 1:
            raise AnalysisError(f"the answer {answer[-60:]!r} reads as several numbers. Write it like 1234.5")
        if found := self.find(answer):
            return found.value
        if not (self.pattern and answer.strip()):
            raise AnalysisError(f"the answer {answer[-60:]!r} holds no number. For other answers, give a pattern")
        return _canonical(answer)


def _canonical(text: str) -> str:
    bare = text.strip().removesuffix(".").removeprefix("$")
    if _NUMBER.fullmatch(bare) and len(bare) <= _LONGEST_NUMBER:
        return str(Fraction(re.sub("[$,]", "", bare).replace("\N{MINUS SIGN}", "-")))
    return " ".join(bare.casefold().split())
