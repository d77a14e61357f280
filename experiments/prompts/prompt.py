"""A prompt, and how a text is framed as one."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from decoding import Rule, Strategy
from decoding.batching.consulted import other_contexts
from decoding.batching.rows import Copy, Request
from experiments.settings.variants import Template
from lm.lexicon import Lexicon


class Prompt(NamedTuple):
    prompt_id: int
    """The record's position in the source, from 0."""
    tokens: list[int]
    human: list[int] | None
    """What followed in the document, cut to `max_new_tokens`."""
    others: dict[str, list[int]] | None = None
    """By a rule's template, the prompt in that other context."""
    opens_a_turn: bool = False
    """Whether it ends where a chat's reply starts, with no prefill."""
    question: str | None = None
    """What was asked, where `tokens` also hold a chat's markers or examples."""

    @property
    def longest(self) -> int:
        return max(map(len, [self.tokens, *(self.others or {}).values()]))

    def other_under(self, rules: Sequence[Rule]) -> list[int] | None:
        """The one of `others` that a chain reads."""
        return next((ids for rule in rules if (ids := (self.others or {}).get(rule.other_context or ""))), None)

    def request(self, copies: Sequence[Copy]) -> Request:
        return Request(self.prompt_id, self.tokens, copies, self.others)


def other_prompts(
    cells: Iterable[Strategy], lookup: Callable[[str], str], encode: Callable[[str], list[int]]
) -> dict[str, list[int]] | None:
    """Fill each template that the cells' rules ask for. `lookup` gives a slot's text."""
    templates = filter(None, other_contexts(cells))
    return {text: encode(Template(text, needs_a_slot=False).fill(lookup)) for text in templates} or None


def followed_by(checkpoint: Lexicon, prompt: Prompt, choices: Sequence[str]) -> tuple[Prompt, list[list[int]]]:
    """The prompt without any spaces at its end, and the ids of each choice after it.

    The space before a choice is the choice's, since tokenizers join a space to the word after it. There is none at the
    start of a line or of a chat's reply. An empty reply is the end of the turn.
    """
    tokens, gap = _without_last_spaces(checkpoint, prompt.tokens)
    if not (gap or prompt.opens_a_turn or checkpoint.tokenizer.decode(tokens[-1:])[-1:].isspace()):
        gap = " "
    texts = (choice if choice[:1].isspace() else gap + choice for choice in choices)
    others = prompt.others and {name: _without_last_spaces(checkpoint, ids)[0] for name, ids in prompt.others.items()}
    continuations = [checkpoint.tokenizer.encode_after(tokens, text) or checkpoint.eos_ids[:1] for text in texts]
    return prompt._replace(tokens=tokens, others=others), continuations


def _without_last_spaces(checkpoint: Lexicon, tokens: list[int]) -> tuple[list[int], str]:
    tokenizer, gap = checkpoint.tokenizer, ""
    while len(tokens) > 1 and (last := tokenizer.decode(tokens[-1:], after=tokens[:-1])).endswith(" "):
        kept = last.rstrip(" ")
        tokens, gap = tokens[:-1], last[len(kept) :] + gap
        if kept:
            return tokens + tokenizer.encode_after(tokens, kept), gap
    return tokens, gap
