"""Turns records into prompts and their human continuations. Documents are cut on token ids."""

import collections
import dataclasses
import datetime
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from experiments.config import Config
from experiments.errors import ExperimentError
from experiments.sources import Record
from experiments.variants import Variant
from lm import Checkpoint
from lm.tokenizer import Tokenizer

# As in the code of Holtzman et al., a first paragraph of this many tokens or more drops its document.
_PARAGRAPH_LIMIT = 40
_BLANK_LINE_AFTER_TEXT = re.compile(r"\S[ \t\r]*\n[ \t\r]*\n")


class Prompt(NamedTuple):
    prompt_id: int
    """The record's position in the source, from 0."""
    tokens: list[int]
    human: list[int] | None
    """What followed in the document, cut to `max_new_tokens`."""


@dataclasses.dataclass(frozen=True)
class PromptSet:
    prompts: list[Prompt]
    dropped: dict[str, int]
    """How many documents gave no prompt, by reason."""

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
    checkpoint: Checkpoint
    variant: Variant
    now: datetime.datetime
    """The time that a chat template sees."""

    def collect(self, records: Iterable[Record]) -> PromptSet:
        """Read records until `data.limit` of them have given a prompt, and check that each fits the model."""
        prompts: list[Prompt] = []
        dropped: collections.Counter[str] = collections.Counter()
        for prompt_id, record in enumerate(records):
            try:
                prompts.append(Prompt(prompt_id, *self._tokens(record)))
            except _Unusable as reason:
                dropped[str(reason)] += 1
                continue
            _check_fit(prompts[-1], record.place, self.checkpoint, self.config.max_new_tokens)
            if len(prompts) == self.config.data.limit:
                break
        found = PromptSet(prompts, dict(dropped))
        if not prompts:
            raise ExperimentError(f"{self.config.data.source} gives {found}")
        return found

    def _tokens(self, record: Record) -> tuple[list[int], list[int] | None]:
        """A record's prompt and human continuation."""
        data, tokenizer = self.config.data, self.checkpoint.tokenizer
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
        return tokenizer.start_ids + ids[:cut] if cut else self.checkpoint.start_ids, human

    def _framed(self, record: Record) -> list[int]:
        """The record's text in the template, as a chat message if so asked, and followed by the prefill."""
        config, tokenizer, (_, template, prefill) = self.config, self.checkpoint.tokenizer, self.variant
        text = (
            template.fill(functools.partial(record.text, numbers=True)) if template else record.text(config.data.field)
        )
        if not text:
            raise _Unusable("empty")
        if not config.chat:
            return tokenizer.start_ids + tokenizer.encode(text + prefill)
        chat = self.checkpoint.chat_template
        return tokenizer.encode(
            chat.render(text, system=config.system, prefill=prefill, options=config.chat_options, now=self.now)
        )


def _first_paragraph(ids: list[int], tokenizer: Tokenizer) -> int:
    """The number of tokens through the first blank line."""

    def holds_a_paragraph(length: int) -> bool:
        return bool(_BLANK_LINE_AFTER_TEXT.search(tokenizer.decode(ids[:length])))

    if not holds_a_paragraph(_PARAGRAPH_LIMIT - 1):
        raise _Unusable(f"with no first paragraph under {_PARAGRAPH_LIMIT} tokens")
    return next(filter(holds_a_paragraph, range(1, _PARAGRAPH_LIMIT)))


def _check_fit(prompt: Prompt, place: str, checkpoint: Checkpoint, max_new_tokens: int) -> None:
    architecture, length = checkpoint.architecture, len(prompt.tokens)
    if not length:
        raise ExperimentError(f"prompt_tokens: 0 needs a start token, and {checkpoint.name} names none")
    if length + max_new_tokens > architecture.context_length:
        raise ExperimentError(
            f"{place}: a prompt of {length:,} tokens and {max_new_tokens:,} new ones need {length + max_new_tokens:,} "
            f"positions, but the context of {checkpoint.name} is {architecture.context_length:,}. "
            "Lower max_new_tokens or data.prompt_tokens"
        )
    if (highest := max(prompt.tokens + (prompt.human or []))) >= architecture.vocab_size:
        raise ExperimentError(
            f"{place}: the tokenizer of {checkpoint.name} gives id {highest}, "
            f"but its model has only {architecture.vocab_size} tokens"
        )
