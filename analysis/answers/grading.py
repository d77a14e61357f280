"""The graders, which read a text's answer and judge it."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import regex

from analysis.answers import choices as multiple_choice
from analysis.answers import equivalence, formulas, marks, numbers, right_answers, words
from analysis.answers.spans import Answer, Span, reply_in, stripped
from analysis.errors import AnalysisError

Grader = Literal["number", "math", "choice", "text"]
RIGHT, WRONG, NO_ANSWER, TIMED_OUT = "right", "wrong", "no answer", "timed out"

_MAY_GO_ON = re.compile(r"[ ,]?\Z")


class AnswerKey(NamedTuple):
    """What a prompt's texts are judged against."""

    answers: tuple[str, ...]
    """Any of them is right. Each is as its source has it, and may be a worked solution."""
    choices: tuple[str, ...] = ()

    @classmethod
    def of(cls, answer: Any, choices: Any = None) -> "AnswerKey":
        """From the cells of a table, where each may be a list."""
        return cls(as_texts(answer) or (str(answer),), as_texts(choices))


class Graded(NamedTuple):
    answer: Answer | None
    verdict: str


@dataclasses.dataclass(frozen=True)
class Grading:
    """How answers are read and judged. `inference.settle` fills in what a user left out."""

    pattern: str | None = None
    """A regular expression, whose last match or that match's first group holds the answer."""
    confidence: float = 0.9
    """The probability from which an answer counts as confident."""
    grader: Grader | None = None
    choice_form: multiple_choice.Form | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise AnalysisError(f"the answer pattern {self.pattern!r} is not a regular expression: {error}") from None

    def grade(self, text: str, key: AnswerKey, prompt: str = "", is_cut_off: bool = False) -> Graded:
        answer = None
        try:
            if (answer := self.find(text, prompt, key.choices, is_cut_off)) is None:
                return Graded(None, NO_ANSWER)
            is_right = any(self._same(expected, answer.value) for expected in self.expected(key))
        except TimeoutError:
            return Graded(answer, TIMED_OUT)
        return Graded(answer, RIGHT if is_right else WRONG)

    def find(self, text: str, prompt: str = "", choices: Sequence[str] = (), is_cut_off: bool = False) -> Answer | None:
        """The answer in a continuation of `prompt`. Where the cap cut a text off, its last number may be a part."""
        reply = reply_in(text, prompt)
        opening = "" if reply.start else marks.opened_by(prompt)
        text = opening + reply.text
        region = self._matched(text) if self.pattern else marks.tagged(text)
        if region is None and self.pattern:
            return None
        start, end = region or (0, len(text))
        is_marked = bool(self.pattern or (region and not formulas.is_prose(text[start:end])))
        answer = self._read(text[start:end], is_marked, choices, is_cut_off)
        if not answer or (
            is_cut_off and self.grader in ("number", "math") and _MAY_GO_ON.match(text, start + answer.span[1])
        ):
            return None
        return answer.moved(reply.start - len(opening) + start)

    def ballot(self, answer: str) -> str:
        """What the votes for equivalent answers share. It raises `TimeoutError` as grading does."""
        return equivalence.ballot(answer) if self.grader == "math" else answer

    def bare(self, answer: str) -> str:
        """A right answer without the worked solution around it, if that marks it."""
        if part := (self._matched(answer) if self.pattern else None) or marks.tagged(answer):
            answer = answer[slice(*part)]
        spans = marks.last_boxes(answer) or filter(None, [marks.after_hashes(answer)])
        return (", ".join(dict.fromkeys(answer[slice(*span)].strip() for span in spans)) or answer).strip()

    def expected(self, key: AnswerKey) -> list[str]:
        """The right answers, spelled as a text's answer is. It raises if this grader cannot read one in full."""
        return [self._expected(answer, key.choices) for answer in key.answers]

    def _same(self, expected: str, given: str) -> bool:
        return equivalence.equivalent(expected, given) if self.grader == "math" else expected == given

    def _matched(self, text: str) -> Span | None:
        # Unlike `re`, this module can give up on a pattern that backtracks without end. It counts processor time.
        matches = regex.finditer(self.pattern, text, timeout=equivalence.SECONDS)
        *_, last = None, *(match for match in matches if match[0])
        if last is None:
            return None
        start, end = last.span(next((number for number, part in enumerate(last.groups(), 1) if part is not None), 0))
        if self.grader == "number" and numbers.rational(text[start:end]) is not None:
            # A pattern such as (\d+) finds a part of -1,200.5.
            around = (n.span for n in numbers.numerals(text) if n.span[0] < end and start < n.span[1])
            return next(around, (start, end))
        return start, end

    def _read(self, text: str, is_marked: bool, choices: Sequence[str], is_cut_off: bool) -> Answer | None:
        if self.grader == "choice":
            return multiple_choice.chosen(text, choices, self.choice_form == "index")
        spans, hashes = marks.last_boxes(text), marks.after_hashes(text)
        if hashes and (not spans or spans[-1][1] < hashes[0]) and self._is_no_heading(text, hashes):
            spans = [hashes]
        if spans or is_marked or self.grader == "text":
            return self._in_marks(text, spans or [(0, len(text))])
        last = formulas.last_formula if self.grader == "math" else formulas.last_number
        if (sentence := marks.declared(text)) and formulas.is_one_answer(said := text[slice(*sentence)]):
            answer = last(said)
            return answer and answer.moved(sentence[0])
        # In a text that was cut off, one of several numbers is a step of the working, and a formula may be too.
        return None if is_cut_off and not formulas.only_numeral(text) else last(text)

    def _is_no_heading(self, text: str, line: Span) -> bool:
        content = text[slice(*line)]
        if self.grader == "text":
            return not text[line[1] :].strip()
        return not formulas.is_prose(content, 2) and (
            formulas.starts_with_its_number(content) or not (formulas.is_prose(content, 1) or text[line[1] :].strip())
        )

    def _in_marks(self, text: str, spans: list[Span]) -> Answer | None:
        """Several marks give a list, unless they all hold one value."""
        answers = []
        for start, end in spans:
            if self.grader == "text":
                value = words.normalised(text[start:end])
                answer = Answer(value, stripped(text[start:end])) if value else None
            else:
                answer = (formulas.marked_formula if self.grader == "math" else formulas.marked_number)(text[start:end])
            if not answer:
                return None
            answers.append(answer.moved(start))
        if all(self._same(answer.value, answers[-1].value) for answer in answers):
            return answers[-1]
        joint = " " if self.grader == "text" else ", "
        return Answer(joint.join(answer.value for answer in answers), (answers[0].span[0], answers[-1].span[1]))

    def _expected(self, answer: str, choices: Sequence[str]) -> str:
        bare = self.bare(answer)
        if self.grader == "choice":
            form = self.choice_form or "letter"
            if letter := multiple_choice.named_by(answer if form == "text" else bare, form, choices):
                return letter
            raise AnalysisError(f"the answer {answer[-60:]!r} is not the {form} of a choice")
        right_answers.refuse_damaged(bare)
        if self.grader == "text":
            return words.normalised(bare)
        return right_answers.formula(bare) if self.grader == "math" else right_answers.number(bare)


def as_texts(cell: Any) -> tuple[str, ...]:
    """The entries of a table's cell that holds a list, and nothing for any other."""
    return () if isinstance(cell, str) or not hasattr(cell, "__len__") else tuple(map(str, cell))
