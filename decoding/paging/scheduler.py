"""Admits, retires and evicts rows between the device's calls. What it decides never depends on timing."""

import collections
import dataclasses
import itertools
from collections import abc
from typing import Generic, NamedTuple, TypeVar

from decoding.errors import DecodingError
from decoding.paging.pool import Pool, Sequence

Row = TypeVar("Row")


@dataclasses.dataclass(eq=False)
class Stream(Generic[Row]):
    """Rows whose contexts are still equal, and so go through the model once."""

    prompts: tuple[list[int], ...]
    """The prompt, and any other context that the same tokens continue."""
    rows: list[Row]
    tokens: list[int] = dataclasses.field(default_factory=list)
    """Those that its rows have drawn."""
    sequences: list[Sequence] = dataclasses.field(default_factory=list)
    """While it runs, one for each prompt. They hold all but the last token, which the next step reads."""


class Reading(NamedTuple):
    """Tokens that a sequence ends with, and that the model has yet to read."""

    sequence: Sequence
    start: int
    tokens: list[int]


class Call(NamedTuple, Generic[Row]):
    """What the device does next, in this order."""

    copies: list[tuple[int, int]]
    readings: list[Reading]
    streams: list[Stream[Row]]
    """Each has room for `steps` more tokens."""


class Scheduler(Generic[Row]):
    """Streams run in the order in which they come. When the pool is full, the latest gives way, and is read anew."""

    def __init__(
        self, pool: Pool, waiting: abc.Iterable[Stream[Row]], *, most_rows: int, steps: int, max_new_tokens: int
    ) -> None:
        self.pool, self._most_rows, self._steps, self._cap = pool, most_rows, steps, max_new_tokens
        self._waiting, self._running = collections.deque(waiting), list[Stream[Row]]()
        self._openings: list[tuple[list[int], Sequence]] = []
        """The latest prompts with their whole pages, of which the next ones share as many as they can."""
        self.evictions = 0
        for stream in self._waiting:
            if (
                needed := sum(pool.pages_for(len(prompt) + max_new_tokens) for prompt in stream.prompts)
            ) > pool.capacity:
                room = max_new_tokens - -(-(needed - pool.capacity) // len(stream.prompts)) * pool.page_size
                raise DecodingError(
                    f"a prompt of {len(stream.prompts[0]):,} tokens and {max_new_tokens:,} new ones do not fit the "
                    f"memory, which holds {pool.capacity * pool.page_size:,}. "
                    f"There is room for {max(0, room):,} new ones"
                )

    def next_call(self) -> Call[Row] | None:
        """None once all rows have ended. Each call must be followed by `settle`."""
        evictions, number = self.evictions, 0
        while number < len(self._running):
            stream = self._running[number]
            if (
                sum(self.pool.lacking(sequence, self.steps_of(stream)) for sequence in stream.sequences)
                > self.pool.free
            ):
                self._evict()
                continue
            for sequence in stream.sequences:
                self.pool.reserve(sequence, self.steps_of(stream))
            number += 1
        readings = self._admit() if evictions == self.evictions else []
        if not self._waiting:
            self._forget_openings()
        return Call(self.pool.take_copies(), readings, list(self._running)) if self._running else None

    def settle(self, drawn: abc.Iterable[abc.Sequence[tuple[list[int], list[Row]]]]) -> None:
        """For each stream of the call, its rows that go on, by the tokens that they drew.

        The model has read all but the last of the first group's tokens. Another group parted from it at its own last.
        """
        running = []
        for stream, groups in zip(self._running, drawn, strict=True):
            forks = []
            for tokens, rows in groups[1:]:
                sequences = [self.pool.fork(own, own.length + len(tokens)) for own in stream.sequences]
                forks.append(Stream(stream.prompts, rows, stream.tokens + tokens, sequences))
            if not groups:
                self._release(stream)
                continue
            tokens, stream.rows = groups[0]
            stream.tokens += tokens
            for sequence in stream.sequences:
                sequence.length += len(tokens)
            running += [stream, *forks]
        self._running = running

    def steps_of(self, stream: Stream[Row]) -> int:
        return min(self._steps, self._cap - len(stream.tokens))

    def _evict(self) -> None:
        if self._openings and len(self._running) == 1:
            self._forget_openings()
            return
        self._release(stream := self._running.pop())
        self._waiting.appendleft(stream)
        self.evictions += 1

    def _admit(self) -> list[Reading]:
        """Every row is to have a page to grow into, or it would soon be evicted again."""
        readings, rows = list[Reading](), sum(len(stream.rows) for stream in self._running)
        while self._waiting and rows < self._most_rows:
            stream = self._waiting[0]
            texts = [prompt + stream.tokens for prompt in stream.prompts]
            common = self._common_lengths(texts)
            ends = (len(text) - 1 + self.steps_of(stream) for text in texts)
            needed = sum(self.pool.pages_for(end - shared) for end, shared in zip(ends, common, strict=True))
            room = min(self._most_rows, (self.pool.free - needed) // len(texts)) - rows
            if room < 1 and self._running:
                break
            if needed > self.pool.free:
                self._forget_openings()
                continue
            if len(stream.rows) > (room := max(1, room)):
                stream = Stream(stream.prompts, stream.rows[:room], list(stream.tokens))
                del self._waiting[0].rows[:room]
            else:
                self._waiting.popleft()
            readings += self._start(stream, texts, common)
            rows += len(stream.rows)
        return readings

    def _start(self, stream: Stream[Row], texts: list[list[int]], common: list[int]) -> abc.Iterator[Reading]:
        earlier = [sequence for _, sequence in self._openings] or [Sequence()] * len(texts)
        stream.sequences = list(map(self.pool.fork, earlier, common))
        self._forget_openings()
        for prompt, text, sequence in zip(stream.prompts, texts, stream.sequences, strict=True):
            start, unread = sequence.length, text[sequence.length : -1]
            self.pool.reserve(sequence, len(unread) + self.steps_of(stream))
            sequence.length += len(unread)
            self._openings.append((prompt, self.pool.fork(sequence, self._whole_pages(len(prompt) - 1))))
            if unread:
                yield Reading(sequence, start, unread)
        self._running.append(stream)

    def _common_lengths(self, texts: list[list[int]]) -> list[int]:
        lengths = [0] * len(texts)
        for number, (prompt, held) in enumerate(self._openings):
            pairs = zip(prompt[: held.length], texts[number][:-1], strict=False)
            lengths[number] = self._whole_pages(sum(1 for _ in itertools.takewhile(lambda x: x[0] == x[1], pairs)))
        return lengths

    def _whole_pages(self, tokens: int) -> int:
        return tokens - tokens % self.pool.page_size

    def _release(self, stream: Stream[Row]) -> None:
        for sequence in stream.sequences:
            self.pool.release(sequence)
        stream.sequences = []

    def _forget_openings(self) -> None:
        for _, sequence in self._openings:
            self.pool.release(sequence)
        self._openings = []
