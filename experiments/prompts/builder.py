"""Turns records into prompts and their human continuations. Documents are cut on token ids."""

import collections
import dataclasses
import datetime
import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from analysis import AnalysisError
from analysis.metrics.base.answers import Task
from experiments.data.records import Record
from experiments.errors import ExperimentError
from experiments.models.model_set import ModelSet
from experiments.prompts.arm import Arm
from experiments.prompts.prompt import Prompt, frame
from experiments.settings.source import Data
from experiments.settings.variants import Variant
from lm.files.tokenizer import Tokenizer

# As in the code of Holtzman et al., a first paragraph of this many tokens or more drops its document.
_PARAGRAPH_LIMIT = 40
_BLANK_LINE_AFTER_TEXT = re.compile(r"\S[ \t\r]*\n[ \t\r]*\n")


class _Unusable(Exception):
    """A document gives no prompt, for the reason in the message."""


@dataclasses.dataclass(frozen=True)
class PromptBuilder:
    data: Data
    answer_field: str | None
    task: Task
    now: datetime.datetime
    """The time that a chat template sees."""
    keep_records: bool = False

    def arms(self, model_sets: Sequence[ModelSet], variants: Sequence[Variant], records: Iterable[Record]) -> list[Arm]:
        """Make every model's prompts in every variant. The records are read once."""
        pairs = list(itertools.product(model_sets, variants))
        readers = itertools.tee(records, len(pairs))
        return [self._arm(*pair, reader) for pair, reader in zip(pairs, readers, strict=True)]

    def _arm(self, models: ModelSet, variant: Variant, records: Iterable[Record]) -> Arm:
        """Read records until `data.limit` of them have given a prompt, and check that each fits the models."""
        prompts: list[Prompt] = []
        dropped: collections.Counter[str] = collections.Counter()
        answers, kept = {}, []
        for prompt_id, record in enumerate(records):
            try:
                tokens, human = self._tokens(models, variant, record)
            except _Unusable as reason:
                dropped[str(reason)] += 1
                continue
            models.check_fit(tokens, human, record.place)
            prompts.append(Prompt(prompt_id, tokens, human))
            if self.keep_records:
                kept.append(record)
            if self.answer_field:
                answers[prompt_id] = read_answer(self.task, record, self.answer_field)
            if len(prompts) == self.data.limit:
                break
        arm = Arm(models, variant.name, prompts, dict(dropped), answers, kept)
        if not prompts:
            raise ExperimentError(f"{self.data.source} gives {arm.summary}")
        return arm

    def _tokens(self, models: ModelSet, variant: Variant, record: Record) -> tuple[list[int], list[int] | None]:
        """A record's prompt and human continuation."""
        data, tokenizer = self.data, models.checkpoint.tokenizer
        if data.prompt_tokens is None:
            return self._framed(models, variant, record), None
        ids = tokenizer.encode(record.text(data.field))
        if not ids:
            raise _Unusable("empty")
        cut = _first_paragraph(ids, tokenizer) if data.prompt_tokens == "first_paragraph" else data.prompt_tokens
        if cut >= len(ids):
            raise _Unusable("too short to leave a continuation")
        human = ids[cut : cut + models.settings.max_new_tokens]
        if cut == 0:
            return models.checkpoint.start_ids, human
        if models.settings.chat or variant.template or variant.prefill:
            opening = tokenizer.decode(ids[:cut]).rstrip("\N{REPLACEMENT CHARACTER}")  # less half a character
            return self._framed(models, variant, record._replace(fields={**record.fields, data.field: opening})), human
        return tokenizer.start_ids + ids[:cut], human

    def _framed(self, models: ModelSet, variant: Variant, record: Record) -> list[int]:
        """The ids of the record's text in the variant's template, with the chat's frame and the prefill."""
        if variant.template:
            text = variant.template.fill(functools.partial(record.text, numbers=True))
        else:
            text = record.text(self.data.field)
        if not text:
            raise _Unusable("empty")
        return frame(models.checkpoint, models.settings, text, variant.prefill, self.now)


def read_answer(task: Task, record: Record, field: str) -> str:
    """A record's answer, checked to be one that can be judged."""
    answer = record.text(field, numbers=True)
    try:
        task.expected(answer)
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
