"""Tells a text's reply from the thought before it."""

import re
from typing import NamedTuple

Span = tuple[int, int]

# An engine that drops special tokens leaves `analysis...assistantfinal...` of gpt-oss's channels.
THOUGHT_OPENS = re.compile(
    r"<(?:seed:)?think>|<thinking>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|channel>thought"
    r"|<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])"
)
THOUGHT_CLOSES = re.compile(
    r"</(?:seed:)?think>|</thinking>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|<channel\|>"
    r"|<\|channel\|>final[^\n]{0,40}?<\|message\|>|assistantfinal"
)
_END_OF_TURN = re.compile(r"(?:\s{0,9}(?:<\|[^|<>]{1,40}\|>|</s>|<end_of_turn>|<eos>)){1,9}\s{0,9}\Z")
_TEXT_COMMAND = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")


class Answer(NamedTuple):
    value: str
    """In the grader's own spelling, such as `1000` for `$1,000.0`."""
    span: Span

    def moved(self, by: int) -> "Answer":
        return Answer(self.value, (max(0, self.span[0] + by), max(0, self.span[1] + by)))


class Reply(NamedTuple):
    text: str
    start: int
    """Where it starts in the continuation."""


def reply_in(text: str, prompt: str = "") -> Reply:
    """What follows the last thought, up to a token that ends the turn. It is empty if a thought has not ended."""
    start = max((close.end() for close in THOUGHT_CLOSES.finditer(text)), default=0)
    if THOUGHT_OPENS.search(text, start) or (not start and leaves_a_thought_open(prompt)):
        return Reply("", len(text))
    end = _END_OF_TURN.search(text, max(start, len(text) - 500))
    return Reply(text[start : end.start() if end else None], start)


def thought_length(text: str, prompt: str) -> int | None:
    """Of the thought that a continuation starts in or with, through its closing tag. None if that never comes."""
    if not (leaves_a_thought_open(prompt) or THOUGHT_OPENS.match(text.lstrip())):
        return 0
    closing = THOUGHT_CLOSES.search(text)
    return closing.end() if closing else None


def leaves_a_thought_open(prompt: str) -> bool:
    """A chat template or a prefill may open the thought. A tag inside a sentence is an instruction about it."""
    *_, opening = None, *THOUGHT_OPENS.finditer(prompt)
    if not opening or THOUGHT_CLOSES.search(prompt, opening.end()):
        return False
    before = prompt[: opening.start()]
    return not before or before.endswith(("\n", ">", "]", ">assistant")) or not prompt[opening.end() :].strip()


def without_text_commands(text: str) -> str:
    return _TEXT_COMMAND.sub(r"\1", text)


def stripped(text: str) -> Span:
    """The span of all but the white space around `text`."""
    return len(text) - len(text.lstrip()), len(text.rstrip())
