"""The graders that read a text's answer, and compare it with the right ones."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import regex

from analysis.answers import choices as multiple_choice
from analysis.answers import equivalence, formulas, marks, numbers, right_answers, words
from analysis.answers.grader import NO_ANSWER, RIGHT, TIMED_OUT, WRONG, BuiltInGrader, Graded, prompts_of
from analysis.answers.spans import Answer, Span, reply_in, stripped
from analysis.errors import AnalysisError

if TYPE_CHECKING:  # streaming does without it
    import pandas as pd

_MAY_GO_ON = re.compile(r"[ ,]?\Z")


class AnswerKey(NamedTuple):
    """What a prompt's texts are judged against."""

    answers: tuple[str, ...]
    """Any of them is right. Each is as its source has it, and may be a worked solution."""
    choices: tuple[str, ...] = ()

    @classmethod
    def of(cls, answer: Any, choices: Any = None) -> "AnswerKey":
        """From the cells of a table, where each may be a list.

        A 0 or a 1 for each choice marks the right ones, as in TruthfulQA. Read as indices, it would name the first two.
        """
        answers, options = as_texts(answer) or (str(answer),), as_texts(choices)
        if len(answers) == len(options) > 1 and "1" in answers and set(answers) <= {"0", "1"}:
            answers = tuple(str(index) for index, mark in enumerate(answers) if mark == "1")
        return cls(answers, options)


@dataclasses.dataclass(frozen=True)
class Reader(BuiltInGrader):
    """The steps that all of them share."""

    pattern: str | None = None
    """A regular expression, whose last match or that match's first group holds the answer."""
    choice_form: multiple_choice.Form | None = None

    _reads_numerals: ClassVar[bool] = False

    def grade_all(self, rows: "pd.DataFrame") -> list[Graded]:
        cut_off = rows["finish_reason"].isin(["length"]) if "finish_reason" in rows else [False] * len(rows)
        return list(map(functools.cache(self.grade), rows["text"], answer_keys(rows), prompts_of(rows), cut_off))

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
        if not answer or (is_cut_off and self._reads_numerals and _MAY_GO_ON.match(text, start + answer.span[1])):
            return None
        return answer.moved(reply.start - len(opening) + start)

    def ballot(self, answer: str) -> str:
        """What the votes for equivalent answers share. It raises `TimeoutError` as grading does."""
        return answer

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
        return expected == given

    def _matched(self, text: str) -> Span | None:
        # Unlike `re`, this module can give up on a pattern that backtracks without end. It counts processor time.
        matches = regex.finditer(self.pattern, text, timeout=equivalence.SECONDS)
        *_, last = None, *(match for match in matches if match[0])
        return last and last.span(next((number for number, part in enumerate(last.groups(), 1) if part is not None), 0))

    def _expected(self, answer: str, choices: Sequence[str]) -> str:
        right_answers.refuse_damaged(bare := self.bare(answer))
        return self._spelled(bare)

    def _spelled(self, right_answer: str) -> str:
        raise NotImplementedError

    def _read(self, text: str, is_marked: bool, choices: Sequence[str], is_cut_off: bool) -> Answer | None:
        spans, hashes = marks.last_boxes(text), marks.after_hashes(text)
        if hashes and (not spans or spans[-1][1] < hashes[0]) and self._is_no_heading(text, hashes):
            spans = [hashes]
        if spans or is_marked or not self._reads_numerals:
            return self._in_marks(text, spans or [(0, len(text))])
        if (sentence := marks.declared(text)) and formulas.is_one_answer(said := text[slice(*sentence)]):
            answer = self._last(said)
            return answer and answer.moved(sentence[0])
        # In a text that was cut off, one of several numbers is a step of the working, and a formula may be too.
        return None if is_cut_off and not formulas.only_numeral(text) else self._last(text)

    def _is_no_heading(self, text: str, line: Span) -> bool:
        content = text[slice(*line)]
        return not formulas.is_prose(content, 2) and (
            formulas.starts_with_its_number(content) or not (formulas.is_prose(content, 1) or text[line[1] :].strip())
        )

    def _in_marks(self, text: str, spans: list[Span]) -> Answer | None:
        """Several marks give a list, unless they all hold one value."""
        answers = []
        for start, end in spans:
            if not (answer := self._whole(text[start:end])):
                return None
            answers.append(answer.moved(start))
        if all(self._same(answer.value, answers[-1].value) for answer in answers):
            return answers[-1]
        joint = ", " if self._reads_numerals else " "
        return Answer(joint.join(answer.value for answer in answers), (answers[0].span[0], answers[-1].span[1]))

    def _whole(self, text: str) -> Answer | None:
        raise NotImplementedError

    def _last(self, text: str) -> Answer | None:
        raise NotImplementedError


class Number(Reader):
    _reads_numerals = True
    _whole, _last = staticmethod(formulas.marked_number), staticmethod(formulas.last_number)

    def _spelled(self, right_answer: str) -> str:
        return right_answers.number(right_answer)

    def _matched(self, text: str) -> Span | None:
        """A pattern that asks for digits finds a part of -1,200.5."""
        if (span := super()._matched(text)) is None or numbers.rational(text[slice(*span)]) is None:
            return span
        return next((n.span for n in numbers.numerals(text) if n.span[0] < span[1] and span[0] < n.span[1]), span)


class Math(Reader):
    _reads_numerals = True
    _whole, _last = staticmethod(formulas.marked_formula), staticmethod(formulas.last_formula)

    def ballot(self, answer: str) -> str:
        return equivalence.ballot(answer)

    def _same(self, expected: str, given: str) -> bool:
        return equivalence.equivalent(expected, given)

    def _spelled(self, right_answer: str) -> str:
        return right_answers.formula(right_answer)


class Choice(Reader):
    def _read(self, text: str, is_marked: bool, choices: Sequence[str], is_cut_off: bool) -> Answer | None:
        return multiple_choice.chosen(text, choices, self.choice_form == "index")

    def _expected(self, answer: str, choices: Sequence[str]) -> str:
        form = self.choice_form or "letter"
        if letter := multiple_choice.named_by(answer if form == "text" else self.bare(answer), form, choices):
            return letter
        raise AnalysisError(f"the answer {answer[-60:]!r} is not the {form} of a choice")


class Text(Reader):
    def _whole(self, text: str) -> Answer | None:
        return Answer(value, stripped(text)) if (value := words.normalised(text)) else None

    def _spelled(self, right_answer: str) -> str:
        return words.normalised(right_answer)

    def _is_no_heading(self, text: str, line: Span) -> bool:
        return not text[line[1] :].strip()


READERS = {reader.name: reader for reader in (Number, Math, Choice, Text)}


def answer_keys(rows: "pd.DataFrame") -> list[AnswerKey]:
    return list(map(AnswerKey.of, rows["answer"], rows.get("choices", [None] * len(rows))))


def as_texts(cell: Any) -> tuple[str, ...]:
    """The entries of a table's cell that holds a list, and nothing for any other."""
    return () if isinstance(cell, str) or not hasattr(cell, "__len__") else tuple(map(str, cell))
