"""Takes requests of any kinds through the engine, and hands out their rows as they end."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
from jax.sharding import Sharding

from decoding.batching.protocol import LanguageModel
from decoding.batching.reader import hidden_shape, logits_of
from decoding.batching.rows import Copy, Endings, Request, Row, Stop
from decoding.engine.generation import Generation
from decoding.engine.loop import Loop
from decoding.engine.plan import Plan, Room, by_kind
from decoding.engine.selecting import Selections, drawn_for
from decoding.errors import DecodingError
from decoding.notation import Strategies, parse
from decoding.rules.history import fewest_tokens
from decoding.search.method import method_of
from decoding.strategies.vocabulary import Tokenizer, Vocabulary


class News(NamedTuple):
    """What a call brought."""

    ended: list[Generation]
    tokens: int
    """By how many the rows grew."""
    work: int
    """How much of the rows that were asked for, times `max_new_tokens`, is thereby behind us."""


@dataclasses.dataclass(frozen=True)
class Decoder:
    """A model with the settings that all its rows share."""

    model: LanguageModel
    vocabulary: Vocabulary
    max_new_tokens: int
    seed: int
    eos_ids: Sequence[int]
    helpers: Mapping[str, LanguageModel] = dataclasses.field(default_factory=dict)
    stop: Stop | None = None
    cut: Callable[[Sequence[int], str, Sequence[int]], str] = lambda prompt, text, passed: text
    """Takes a stop string, and what follows it, off the text after a prompt. None counts in the passed tokens."""
    room: Room = dataclasses.field(default_factory=Room)
    sharding: Sharding | None = None

    def decode(self, requests: Sequence[Request]) -> Iterator[News]:
        """No two requests may have the same prompt id."""
        for alike in by_kind(requests):
            is_selected = method_of(alike[0].copies[0].strategy).candidates
            selections, cap = Selections(alike, self._text_of) if is_selected else None, self.max_new_tokens
            loop = self.loop(alike)
            steps = {row: row.steps for stream in loop.plan.streams for row in stream.rows}
            total, share = sum(len(request.copies) for request in alike) * cap, len(steps) * cap
            done, told = sum(steps.values()), 0
            for rows in loop.calls():
                tokens = sum(row.steps - steps[row] for row in rows)
                steps.update((row, row.steps) for row in rows)
                finished = [row for row in rows if row.finish_reason]
                done += tokens + sum(cap - steps.pop(row) for row in finished)
                ended = list(map(Generation.of, finished))
                if selections:
                    ended = [winner for row in ended for winner in selections.add(row)]
                work = total * done // share - told
                told += work
                yield News(ended, tokens, work)
            del loop  # its pool goes before the next kind's comes

    def all_rows(self, requests: Sequence[Request]) -> list[Generation]:
        """By request and copy."""
        rows = {(g.prompt_id, g.strategy, g.sample): g for news in self.decode(requests) for g in news.ended}
        return [rows[request.prompt_id, *copy] for request in requests for copy in request.copies]

    def ended_rows(self, requests: Sequence[Request]) -> Iterator[Row]:
        """For methods that give something other than a text."""
        for alike in by_kind(requests):
            yield from (row for rows in self.loop(alike).calls() for row in rows if row.finish_reason)

    def loop(self, requests: Sequence[Request]) -> Loop:
        """For requests of one kind."""
        if not 0 <= self.seed < 2**32:
            raise DecodingError(f"the seed must be from 0 to {2**32 - 1}, not {self.seed}")
        endings = Endings(frozenset(self.eos_ids), self.stop)
        return Loop(self.plan(requests), self.vocabulary.size, self.seed, endings, self.eos_ids, self.sharding)

    def plan(self, requests: Sequence[Request]) -> Plan:
        """For requests of one kind."""
        strategy = requests[0].copies[0].strategy
        if (helper := method_of(strategy).helper) is not None and helper not in self.helpers:
            raise DecodingError(f"{strategy} needs the model {helper!r} among the helpers")
        models = [self.model] if helper is None else [self.model, self.helpers[helper]]
        drawn = list(map(drawn_for, requests)) if method_of(strategy).candidates else requests
        return Plan.of(models, self.vocabulary, drawn, self.max_new_tokens, self.room)

    def _text_of(self, request: Request, row: Generation) -> str:
        shown = (row.tokens[:-1] if row.finish_reason == "eos" else row.tokens).tolist()
        text = self.vocabulary.tokenizer.decode(shown, request.tokens)
        return self.cut(request.tokens, text, shown[: fewest_tokens(row.strategy.rules)])


def generate(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    strategies: Strategies,
    *,
    max_new_tokens: int,
    samples: int = 1,
    seed: int = 0,
    eos_ids: Sequence[int] = (),
    tokenizer: Tokenizer | None = None,
    helpers: Mapping[str, LanguageModel] | None = None,
) -> list[Generation]:
    """Continue every prompt `samples` times under every strategy.

    The result is ordered by prompt, then strategy, then sample. A prompt's id is its position. `tokenizer` serves
    rules that name tokens by their text, and `helpers` holds the amateur and draft models that strategies name.
    """
    copies = [Copy(strategy, sample) for strategy in parse(strategies) for sample in range(samples)]
    if not (len(prompts) and copies and max_new_tokens > 0):
        raise DecodingError("generate needs at least one prompt, strategy, sample and new token")
    size = jax.eval_shape(logits_of, model, hidden_shape(model)).shape[-1]
    for number, prompt in enumerate(prompts):
        if not len(prompt) or min(prompt) < 0:
            raise DecodingError(f"prompt {number} must hold one or more token ids, none of them negative")
        if max(prompt) >= size:
            raise DecodingError(f"prompt {number} holds a token id outside the model's 0 to {size - 1}")
    room = Room(rows=1) if len(prompts) == len(copies) == 1 and not copies[0].strategy.search else Room()
    decoder = Decoder(model, Vocabulary(size, tokenizer), max_new_tokens, seed, eos_ids, helpers or {}, room=room)
    return decoder.all_rows([Request(number, list(map(int, prompt)), copies) for number, prompt in enumerate(prompts)])
