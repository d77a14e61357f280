"""Turns records into prompts and their human continuations. Documents are cut on token ids."""

import dataclasses
import datetime
import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from analysis.code.extraction import ends_in_a_function
from experiments.data.records import Record
from experiments.data.selection import Numbered
from experiments.data.truth import Truth
from experiments.errors import ExperimentError
from experiments.models.author import Author, Conversation
from experiments.prompts.arm import Arm
from experiments.prompts.prompt import Prompt, followed_by, other_prompts
from experiments.prompts.wording import Examples, Wording
from experiments.settings.source import Data, TruthFields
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
    now: datetime.datetime
    """The time that a chat template sees."""
    fields: TruthFields = dataclasses.field(default_factory=TruthFields)
    examples: Examples = dataclasses.field(default_factory=Examples)
    keep_records: bool = False
    forces_choices: bool = False
    only_choices: bool = False
    """Whether nothing but the choices has to fit after a prompt."""
    task: str = ""
    is_code: bool = False

    def arms(self, model_sets: Sequence[Author], variants: Sequence[Variant], records: Iterable[Numbered]) -> list[Arm]:
        """Make every model's prompts in every variant. The records are read once."""
        pairs = list(itertools.product(model_sets, variants))
        readers = itertools.tee(records, len(pairs))
        return [self._arm(*pair, reader) for pair, reader in zip(pairs, readers, strict=True)]

    def _arm(self, models: Author, variant: Variant, records: Iterable[Numbered]) -> Arm:
        """Read records until `data.limit` of them have given a prompt, and check that each fits the models."""
        wording = Wording(variant.template, self.data.field, self.fields, models.settings, self.examples)
        examples = [question for question, _ in wording.shots]
        cells = [cell for cell in models.cells if any(rule.other_context for rule in cell.rules)]
        framed = functools.partial(models.framed, prefill=variant.prefill, now=self.now)
        prompts: list[Prompt] = []
        dropped, truths, kept, starters, leaked = {}, {}, {}, {}, 0
        passed_over: set[int] = set()
        for prompt_id, record in records:
            try:
                tokens, human, question = self._tokens(models, wording, variant.prefill, record)
            except _Unusable as reason:
                dropped[prompt_id] = str(reason)
                continue
            if len(passed_over) < self.data.offset:
                passed_over.add(prompt_id)
                continue
            others = other_prompts(cells, functools.partial(wording.slot, record), framed)
            prompt = Prompt(prompt_id, tokens, human, others, models.settings.chat and not variant.prefill)
            if question and (models.settings.chat or examples):
                prompt = prompt._replace(
                    question=question if isinstance(question, str) else question[-1].get("content")
                )
            truths[prompt_id] = Truth.of(record, self.fields)
            self._check_fit(models, prompt, truths[prompt_id])
            prompts.append(prompt)
            leaked += bool(examples) and wording.question(record) in examples
            if self.keep_records:
                kept[prompt_id] = record
            if self.is_code and self.data.prompt_tokens is None:
                starters[prompt_id] = wording.starter(record)
            if len(prompts) == self.data.limit:
                break
        prompts.sort(key=lambda prompt: prompt.prompt_id)
        arm = Arm(
            models,
            variant.name,
            prompts,
            dropped,
            truths,
            kept,
            leaked,
            self.task,
            starters=starters,
            passed_over=passed_over,
        )
        if passed_over and not prompts:
            raise ExperimentError(
                f"{self.data.source} gives {len(passed_over):,} prompts. tune.dev and data.offset take the first "
                f"{self.data.offset:,}, and leave none to report"
            )
        if not prompts:
            raise ExperimentError(f"{self.data.source} gives {arm.summary}")
        return arm

    def _check_fit(self, models: Author, prompt: Prompt, truth: Truth) -> None:
        forced = (truth.choices or ()) if self.forces_choices else ()
        choices = followed_by(models.checkpoint, prompt, forced)[1] if forced else []
        for tokens in (prompt.tokens, *(prompt.others or {}).values()):
            if not self.only_choices:
                models.check_fit(tokens, prompt.human, truth.place)
            for ids in choices:
                models.check_fit(tokens, ids, truth.place, len(ids))

    def _tokens(
        self, models: Author, wording: Wording, prefill: str, record: Record
    ) -> tuple[list[int], list[int] | None, str | Conversation]:
        """A record's prompt, its human continuation, and its question if it was worded."""
        data, tokenizer = self.data, models.checkpoint.tokenizer
        if data.prompt_tokens is None:
            return self._framed(models, wording, prefill, record), None, wording.question(record)
        ids = tokenizer.encode_document(record.text(data.field))
        if not ids:
            raise _Unusable("empty")
        cut = _first_paragraph(ids, tokenizer) if data.prompt_tokens == "first_paragraph" else data.prompt_tokens
        if cut >= len(ids):
            raise _Unusable("too short to leave a continuation")
        human = ids[cut : cut + models.settings.max_new_tokens]
        if cut == 0:
            return models.checkpoint.start_ids, human, ""
        if models.settings.chat or wording.template or wording.shots or prefill:
            opening = tokenizer.decode(ids[:cut]).rstrip("\N{REPLACEMENT CHARACTER}")  # less half a character
            opened = record._replace(fields={**record.fields, data.field: opening})
            return self._framed(models, wording, prefill, opened), human, wording.question(opened)
        return tokenizer.start_ids + ids[:cut], human, ""

    def _framed(self, models: Author, wording: Wording, prefill: str, record: Record) -> list[int]:
        """The ids of the worded record, with the chat's frame and the prefill."""
        if not (question := wording.question(record)):
            raise _Unusable("empty")
        ids = models.framed(wording.after_examples(question), prefill, self.now)
        return _open_to_indentation(ids, models.checkpoint.tokenizer) if self.is_code else ids


def _open_to_indentation(ids: list[int], tokenizer: Tokenizer) -> list[int]:
    """Some tokenizers join a line's end to the indentation after it. By itself, it would say that the function ends."""
    text = tokenizer.decode(ids)
    ending = tokenizer.decode(ids[-1:], after=ids[:-1])
    if ending != "\n" or not ends_in_a_function(text):
        return ids
    alone, indented = tokenizer.encode("x\n"), tokenizer.encode("x\n    x")
    return ids if indented[: len(alone)] == alone else ids[:-1]


def _first_paragraph(ids: list[int], tokenizer: Tokenizer) -> int:
    """The number of tokens through the first blank line."""

    def holds_a_paragraph(length: int) -> bool:
        return bool(_BLANK_LINE_AFTER_TEXT.search(tokenizer.decode(ids[:length])))

    if not holds_a_paragraph(_PARAGRAPH_LIMIT - 1):
        raise _Unusable(f"with no first paragraph under {_PARAGRAPH_LIMIT} tokens")
    return next(filter(holds_a_paragraph, range(1, _PARAGRAPH_LIMIT)))
