"""Samples rows over a pool of pages: the scheduler picks them, the models give their logits, and each draws."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from decoding.batching.batch import BAD_LOGITS, NO_TOKEN_LEFT, Group, fault_error
from decoding.engine import drawing
from decoding.engine.generation import Copy, FinishReason, Generation
from decoding.engine.host_state import Stop
from decoding.engine.pooled import PooledModels
from decoding.paging.scheduler import Scheduler, Stream
from decoding.paging.view import padded
from decoding.rules.history import fewest_tokens
from decoding.strategies.rule import Draw

_FEWEST_TOKENS = 1024  # a row's text is padded to a power of two from here, and each compiles the rules anew


@dataclasses.dataclass(eq=False)
class Row:
    prompt_id: int
    copy: Copy
    group: int
    number: int
    """Among the copies of its group."""
    states: Any = None
    """Of its rules. They stay on the host between steps, and so survive an eviction."""
    trace: list[Any] = dataclasses.field(default_factory=list)
    """A record of the fields of `Draw` for each token."""
    finish_reason: FinishReason | None = None

    def generation(self) -> Generation:
        records = np.array(self.trace)
        trace = Draw(**{field.name: records[field.name].copy() for field in dataclasses.fields(Draw)})  # type: ignore[arg-type]
        return Generation.of(self.prompt_id, self.copy, self.finish_reason, trace, len(self.trace))


class _Member(NamedTuple):
    row: Row
    stream: Stream[Row]
    place: int
    """Of its stream's logits."""


@dataclasses.dataclass(frozen=True)
class Sampler:
    scheduler: Scheduler[Row]
    models: PooledModels
    groups: Sequence[Group]
    prompts: int
    """Each group has room for its copies of so many."""
    key: jax.Array
    eos_ids: Sequence[int]
    max_new_tokens: int
    stop: Stop | None

    def steps(self) -> Iterator[list[Row]]:
        """Take steps until all rows have ended, and after each give the rows that drew a token."""
        while call := self.scheduler.next_call():
            logits, by_group = self.models.logits_after(call), collections.defaultdict(list)
            for number, stream in enumerate(call.streams):
                for row in stream.rows:
                    by_group[row.group].append(_Member(row, stream, number * len(stream.prompts)))
            drawn = [self._draw(self.groups[number], members, logits) for number, members in by_group.items()]
            for members, (draws, states) in zip(by_group.values(), jax.device_get(drawn), strict=True):
                records = np.rec.fromarrays(list(vars(draws).values()), names=list(vars(draws)))  # type: ignore[call-overload]
                for (row, _, _), record, own in zip(members, np.asarray(records), _unstacked(states), strict=False):
                    row.trace.append(record.copy())
                    row.states = own
            self.scheduler.settle([self._going_on(stream) for stream in call.streams])
            yield [member.row for members in by_group.values() for member in members]

    def _draw(self, group: Group, members: Sequence[_Member], logits: Any) -> tuple[Draw, Any]:
        size, eos_ids = self.prompts * group.samples.size, np.array(self.eos_ids, np.int32)
        texts = [stream.prompts[0] + stream.tokens for _, stream, _ in members]
        tokens = np.full((size, max(_FEWEST_TOKENS, 1 << max(map(len, texts)).bit_length())), -1, np.int32)
        for slot, text in enumerate(texts):
            tokens[slot, : len(text)] = text
        numbers = [(row.number, place, row.prompt_id, len(of.tokens), len(of.prompts[0])) for row, of, place in members]
        columns = (padded(column, size, 0) for column in zip(*numbers, strict=True))
        slots = drawing.Slots._make([np.int32(len(members)), *columns, tokens])

        states = [row.states for row, _, _ in members]
        if any(own is None for own in states):
            first = _unstacked(jax.device_get(drawing.first_states(group, slots, self.key, eos_ids)))
            states = [new if own is None else own for own, new in zip(states, first, strict=False)]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves + leaves[:1] * (size - len(leaves))), *states)
        return drawing.draw(group, slots, stacked, logits, self.key, eos_ids, contexts=len(members[0].stream.prompts))

    def _going_on(self, stream: Stream[Row]) -> list[tuple[list[int], list[Row]]]:
        """Its rows that have not ended, by the token that they drew."""
        by_token, endings = collections.defaultdict(list), dict[tuple[int, int], FinishReason | None]()
        for row in stream.rows:
            draw, strategy = row.trace[-1], row.copy.strategy
            if math.isnan(draw["entropy"]) or not math.isfinite(draw["sampler_logprob"]):
                raise fault_error(strategy, row.prompt_id, BAD_LOGITS if math.isnan(draw["entropy"]) else NO_TOKEN_LEFT)
            if (key := (int(draw["token"]), fewest_tokens(strategy.rules))) not in endings:
                endings[key] = self._ending(stream, *key)
            row.finish_reason = endings[key]
            if not row.finish_reason:
                by_token[key[0]].append(row)
        return [([token], rows) for token, rows in by_token.items()]

    def _ending(self, stream: Stream[Row], token: int, fewest: int) -> FinishReason | None:
        if token in self.eos_ids:
            return "eos"
        if self.stop:
            prompt, tokens = (np.array(ids, np.int32) for ids in (stream.prompts[0], [*stream.tokens, token]))
            if self.stop(prompt, tokens, len(stream.tokens), fewest) is not None:
                return "stop"
        return "length" if len(stream.tokens) + 1 == self.max_new_tokens else None


def _unstacked(states: Any) -> Iterator[Any]:
    """Each slot's, for as long as they are asked for."""
    leaves, structure = jax.tree.flatten(states)
    for slot in itertools.count():
        yield jax.tree.unflatten(structure, [leaf[slot].copy() for leaf in leaves])
