"""Turns records into prompts and their human continuations. Documents are cut on token ids."""

import collections
import dataclasses
import datetime
import functools
import re
from collections.abc import Iterable

from analysis import AnalysisError
from experiments.data.records import Record
from experiments.errors import ExperimentError
from experiments.models.model_set import Lineup
from experiments.prompts.prompt import Prompt, frame
from experiments.settings.config import Config, MetricSettings
from experiments.settings.variants import Variant
from lm.files.tokenizer import Tokenizer

# As in the code of Holtzman et al., a first paragraph of this many tokens or more drops its document.
_PARAGRAPH_LIMIT = 40
_BLANK_LINE_AFTER_TEXT = re.compile(r"\S[ \t\r]*\n[ \t\r]*\n")


@dataclasses.dataclass(frozen=True)
class PromptSet:
    prompts: list[Prompt]
    dropped: dict[str, int]
    """How many documents gave no prompt, by reason."""
    answers: dict[int, str]
    """By prompt id, where the task has answers."""

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
        documents = len(self.prompts) + sum(self.dropped.values())
        return f"{len(self.prompts):,} prompts from {documents:,} documents" + (
            f"; dropped: {reasons}" if reasons else ""
        )


class _Unusable(Exception):
    """A document gives no prompt, for the reason in the message."""


@dataclasses.dataclass(frozen=True)
class Prompter:
    """Makes one model's prompts in one variant."""

    config: Config
    lineup: Lineup
    variant: Variant
    now: datetime.datetime
    """The time that a chat template sees."""

    def collect(self, records: Iterable[Record]) -> PromptSet:
        """Read records until `data.limit` of them have given a prompt, and check that each fits the model."""
        prompts: list[Prompt] = []
        dropped: collections.Counter[str] = collections.Counter()
        answers = {}
        for prompt_id, record in enumerate(records):
            try:
                prompts.append(Prompt(prompt_id, *self._tokens(record)))
            except _Unusable as reason:
                dropped[str(reason)] += 1
                continue
            self.lineup.check_fit(prompts[-1].tokens, prompts[-1].human, record.place)
            if field := self.config.answer_field:
                answers[prompt_id] = read_answer(self.config, record, field)
            if len(prompts) == self.config.data.limit:
                break
        found = PromptSet(prompts, dict(dropped), answers)
        if not prompts:
            raise ExperimentError(f"{self.config.data.source} gives {found}")
        return found

    def _tokens(self, record: Record) -> tuple[list[int], list[int] | None]:
        """A record's prompt and human continuation."""
        data, tokenizer = self.config.data, self.lineup.checkpoint.tokenizer
        if data.prompt_tokens is None:
            return self._framed(record), None
        ids = tokenizer.encode(record.text(data.field))
        if not ids:
            raise _Unusable("empty")
        cut = _first_paragraph(ids, tokenizer) if data.prompt_tokens == "first_paragraph" else data.prompt_tokens
        if cut >= len(ids):
            raise _Unusable("too short to leave a continuation")
        human = ids[cut : cut + self.config.max_new_tokens]
        if self.config.chat or self.variant.template or self.variant.prefill:
            opening = tokenizer.decode(ids[:cut]).rstrip("\N{REPLACEMENT CHARACTER}")  # less half a character
            return self._framed(record._replace(fields={**record.fields, data.field: opening})), human
        return tokenizer.start_ids + ids[:cut] if cut else self.lineup.checkpoint.start_ids, human

    def _framed(self, record: Record) -> list[int]:
        """The record's text in the template, framed."""
        template, field = self.variant.template, self.config.data.field
        if not (
            text := template.fill(functools.partial(record.text, numbers=True)) if template else record.text(field)
        ):
            raise _Unusable("empty")
        return frame(self.lineup.checkpoint, self.config, text, self.variant.prefill, self.now)


def read_answer(settings: MetricSettings, record: Record, field: str) -> str:
    """A record's answer, checked to be one that can be judged."""
    answer = record.text(field, numbers=True)
    try:
        settings.task.expected(answer)
    except AnalysisError as error:
        raise ExperimentError(f"{record.place}: {error}") from None
    return answer


def _first_paragraph(ids: list[int], tokenizer: Tokenizer) -> int:
    """The number of tokens through the first blank line."""

    def holds_a_paragraph(length: int) -> bool:
        return bool(_BLANK_LINE_AFTER_TEXT.search(tokenizer.decode(ids[:length])))

    if not holds_a_paragraph(_PARAGRAPH_LIMIT - 1):
        raise _Unusable(f"with no first paragraph under {_PARAGRAPH_LIMIT} tokens")
    return next(filter(holds_a_paragraph, range(1, _PARAGRAPH_LIMIT)))
