"""A prompt, and how a text is framed as one."""

import datetime
from typing import NamedTuple

from experiments.settings.generation import CallSettings
from lm import Checkpoint


class Prompt(NamedTuple):
    prompt_id: int
    """The record's position in the source, from 0."""
    tokens: list[int]
    human: list[int] | None
    """What followed in the document, cut to `max_new_tokens`."""


def frame(checkpoint: Checkpoint, settings: CallSettings, text: str, prefill: str, now: datetime.datetime) -> list[int]:
    """The ids of `text`, as a chat message if so asked, and then of the prefill."""
    tokenizer = checkpoint.tokenizer
    if not settings.chat:
        return tokenizer.start_ids + tokenizer.encode(text + prefill)
    chat = checkpoint.chat_template
    return tokenizer.encode(
        chat.render(text, system=settings.system, prefill=prefill, options=settings.chat_options, now=now)
    )
