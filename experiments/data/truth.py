"""What a record says that a text should be: its right answers, its choices and its references."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from analysis import AnalysisError
from analysis.answers.grading import Grading
from analysis.answers.inference import inferred, settle
from analysis.answers.readers import AnswerKey
from analysis.answers.right_answers import WRITTEN_LIST
from experiments.data.records import Record
from experiments.errors import ExperimentError
from experiments.settings.source import TruthFields
from experiments.settings.variants import Template

_HUMAN_EVAL = "{test}\ncheck({entry_point})"
_MBPP = ("test_imports", "test_setup_code", "test_list")


class Truth(NamedTuple):
    place: str = ""
    answer: str | list[str] | None = None
    """A list means any of them."""
    choices: list[str] | None = None
    reference: list[str] | None = None

    @classmethod
    def of(cls, record: Record, fields: TruthFields) -> "Truth":
        field = fields.reference or ("reference" if fields.reference_if_any and record.has("reference") else None)
        references = [*(read_references(record, field) if field else ()), *record.references]
        answer = record.texts(fields.answer) if fields.answer else None
        answer = answer if fields.tests is None else tests_of(record, fields.tests)
        return cls(record.place, answer, read_choices(record, fields), references or None)

    @property
    def key(self) -> AnswerKey:
        return AnswerKey.of(self.answer, self.choices)

    @property
    def for_metrics(self) -> dict[str, Any]:
        return {"answer": self.answer, "choices": self.choices, "reference": self.reference}

    @property
    def stored(self) -> dict[str, Any]:
        """Its columns of `prompts.parquet`."""
        if isinstance(self.answer, list):
            return self.for_metrics | {"answer": self.answer[0], "answers": self.answer}
        return self.for_metrics


def read_choices(record: Record, fields: TruthFields) -> list[str] | None:
    if not fields.choices:
        listed = record.value("choices") if fields.choices_if_any and record.has("choices") else None
        return read_choices(record, TruthFields(choices="choices")) if isinstance(listed, list) else None
    if not isinstance(given := record.value(fields.choices), list):
        raise ExperimentError(
            f"{record.place}: {fields.choices!r} must be a list of choices, not {repr(given)[:60]}. "
            "Give its path, like choices.text, or several columns, like '[A, B, C, D]'"
        )
    return list(record.texts(fields.choices))


def read_references(record: Record, field: str) -> list[str]:
    given = record.texts(field)
    if isinstance(given, str) and WRITTEN_LIST.fullmatch(given):
        raise ExperimentError(f"{record.place}: {field!r} may be a list that was saved as text. Use JSON Lines")
    return [given] if isinstance(given, str) else given


def tests_of(record: Record, template: str) -> str:
    """Without a template, the record must have the fields of HumanEval or of MBPP."""
    if template or (record.has("test") and record.has("entry_point")):
        return Template(template or _HUMAN_EVAL, needs_a_slot=False).fill(record.lines)
    if not record.has("test_list"):
        raise ExperimentError(
            f"{record.place} has neither HumanEval's test and entry_point, nor MBPP's test_list. Give the template "
            "`tests`, or to `score` the file of the problems as --problems"
        )
    return "\n".join(record.lines(field) for field in _MBPP if record.has(field))


def settled(grading: Grading, truths: Iterable[Truth], everyone: Iterable[Truth] = ()) -> Grading:
    """`grading` with its grader. It raises if one of `truths` cannot be judged.

    What is left open follows from `everyone` too, which are all of the source's, so that a limit cannot change it.
    """
    keys = _by_key(truths)
    try:
        is_open = grading.grader in (None, "choice")
        return settle(inferred(grading, _by_key(everyone) | keys) if is_open else grading, keys)
    except AnalysisError as error:
        raise ExperimentError(str(error)) from None


def answers_among(records: Iterable[Record], fields: TruthFields) -> Iterator[Truth]:
    """Of those records that have one."""
    answered = (record for record in records if fields.answer and record.has(fields.answer))
    return (Truth.of(record, fields._replace(reference=None)) for record in answered)


def _by_key(truths: Iterable[Truth]) -> dict[AnswerKey, str]:
    keys: dict[AnswerKey, str] = {}
    for truth in truths:
        keys.setdefault(truth.key, truth.place)
    return keys
