"""Cuts documents into a prompt and its human continuation, on token ids."""

import collections
import dataclasses
import re
from collections.abc import Iterable
from typing import NamedTuple

from experiments.config import Data
from experiments.errors import ExperimentError
from experiments.sources import Record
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


def cut_prompts(records: Iterable[Record], data: Data, checkpoint: Checkpoint, max_new_tokens: int) -> PromptSet:
    """Read records until `data.limit` of them have given a prompt, and check that each fits the model."""
    prompts: list[Prompt] = []
    dropped: collections.Counter[str] = collections.Counter()
    for prompt_id, record in enumerate(records):
        ids = checkpoint.tokenizer.encode(record.text(data.field))
        try:
            cut = _prompt_length(ids, data, checkpoint.tokenizer)
        except _Unusable as reason:
            dropped[str(reason)] += 1
            continue
        tokens = checkpoint.tokenizer.start_ids + ids[:cut] if cut else checkpoint.start_ids
        human = None if data.prompt_tokens is None else ids[cut : cut + max_new_tokens]
        prompts.append(Prompt(prompt_id, tokens, human))
        _check_fit(prompts[-1], record.place, checkpoint, max_new_tokens)
        if len(prompts) == data.limit:
            break
    found = PromptSet(prompts, dict(dropped))
    if not prompts:
        raise ExperimentError(f"{data.source} gives {found}")
    return found


def _prompt_length(ids: list[int], data: Data, tokenizer: Tokenizer) -> int:
    if not ids:
        raise _Unusable("empty")
    if data.prompt_tokens is None:
        return len(ids)
    cut = _first_paragraph(ids, tokenizer) if data.prompt_tokens == "first_paragraph" else data.prompt_tokens
    if cut >= len(ids):
        raise _Unusable("too short to leave a continuation")
    return cut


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
