"""Pads what the scheduler asks for to the few shapes that are compiled."""

import functools
import itertools
from collections import abc
from typing import NamedTuple

import numpy as np

from decoding.paging.pool import NOWHERE, pages_for
from decoding.paging.scheduler import Call, Scheduler, Sequence
from decoding.paging.sizing import coarse
from decoding.paging.view import Ints, Reach, Table, View, padded

CPU_BLOCK = 16
"""At multiples of so many rows, a CPU's products round each row alike. A new size compiles one block of the model."""
_CPU_PASS = 256
_CPU_READERS, _CPU_PASS_READERS = 16, 32
_CPU_GROWTH = 1.4
_CPU_FIRST_TOKENS = 128  # a CPU's pool starts with room for so many in each row, whatever the cap

PASS_SIZES = (256, 2048)
"""How many tokens of prompts an accelerator reads at once."""
_PASS_READERS, PASS_SLOTS = 64, 512
_FEWEST_TOKENS = 1024  # texts are padded to this, or to eight times as many, and so on
# A whole model is compiled for each shape, so a smaller one is made only once padding has wasted so many row-steps.
_WORTH_COMPILING = 100_000
_MOST_BY_CHOICE = 12
_FEWEST_SEQUENCES = 64
_SLOTS_AS_DEAR_AS_A_ROW = 200


class Shape(NamedTuple):
    sequences: int
    tokens: int
    """Of each."""
    pages: tuple[int, ...]
    """The size of each pool on the device."""
    visits: tuple[int, ...] = ()
    """To pages that are gathered, in each pool."""
    readers: tuple[int, int] = (1, 1)
    """Of a page where it lies, and of such a visit."""


class Shapes:
    """For a scheduler whose sequences write at most `longest` positions. It keeps the shapes that it has `made`."""

    def __init__(self, scheduler: Scheduler, longest: int, is_cpu: bool) -> None:
        self._pools, self._limits, self._longest, self._is_cpu = scheduler.pools, scheduler.limits, longest, is_cpu
        _, self.most = self._limits.sizes_around(min(self._limits.rows, self._limits.streams) * self._limits.sequences)
        self.made: list[Shape] = []
        self._waste, self._widest = 0.0, Shape(0, 0, (0,) * len(self._pools), (0,) * len(self._pools))

    def of_step(self, call: Call) -> tuple[Shape, tuple[Table, ...]]:
        sequences = [sequence for stream in call.streams for sequence in stream.sequences]
        starts = np.array([len(sequence.tokens) - 1 for sequence in sequences], np.int32)
        ends = np.array(list(map(self._limits.end_of, sequences)), np.int32)
        tokens = self.made[-1].tokens if self.made else _FEWEST_TOKENS
        while tokens < ends.max():
            tokens *= 8
        tokens, rows = min(tokens, self._longest), sum(len(stream.rows) for stream in call.streams)
        if self._is_cpu:
            size = self.most if self._limits.block == 1 else self._limits.sizes_around(len(sequences))[1]
            self.made = [shape := Shape(size, tokens, self._cpu_pages(sequences, rows))]
            reaches = self._reaches(sequences, starts, ends, self.most, self._longest)
            return shape, tuple(reach.in_turn(_CPU_READERS) for reach in reaches)

        sharing = [reach.readers[reach.readers > 1] for reach in self._reaches(sequences, starts, ends, 0, tokens)]
        shape = self._choose(len(sequences), rows * self._limits.sequences, tokens, sharing)
        reaches = self._reaches(sequences, starts, ends, shape.sequences, shape.tokens)
        (in_place, together), sizes = shape.readers, zip(reaches, shape.pages, shape.visits, strict=True)
        return shape, tuple(reach.at_once(pages, in_place, visits, together) for reach, pages, visits in sizes)

    def passes(self, call: Call, shape: Shape) -> abc.Iterator[tuple[Ints, View]]:
        """The tokens of the call's readings, end to end and each as a row."""
        if not call.readings:
            return
        sequences = [sequence for sequence, _ in call.readings]
        tokens = np.concatenate([sequence.tokens[start:-1] for sequence, start in call.readings])
        by_text = [np.arange(start, len(sequence.tokens) - 1) for sequence, start in call.readings]
        positions, texts = np.concatenate(by_text), np.repeat(np.arange(len(by_text)), list(map(len, by_text)))
        sizes = (min(_CPU_PASS, shape.sequences), _CPU_PASS) if self._is_cpu else PASS_SIZES
        first, windows = 0, tuple(pool.window for pool in self._pools)
        while first < len(tokens):
            # Each pass reads the weights, which takes about as long as a block of rows.
            is_small = pages_for(len(tokens) - first, sizes[0]) * (sizes[0] + CPU_BLOCK) < sizes[1]
            size = sizes[0] if is_small else sizes[1]
            part, first = slice(first, first + size), first + size
            tables = self._of_pass(sequences, texts[part], positions[part], size)
            places = padded(positions[part], size)[:, None]
            yield padded(tokens[part], size)[:, None], View(places, places, tables, windows)  # type: ignore[arg-type]

    def _of_pass(self, sequences: list[Sequence], texts: Ints, positions: Ints, size: int) -> tuple[Table, ...]:
        own, texts = sequences[texts[0] : texts[-1] + 1], texts - texts[0]
        if self._is_cpu and size < _CPU_PASS:  # in the shapes of a step, which are compiled already
            reaches = self._reaches(own, positions, positions + 1, self.most, self._longest, texts)
            return tuple(reach.in_turn(_CPU_READERS) for reach in reaches)
        reaches = self._reaches(own, positions, positions + 1, size, self._longest, texts)
        span = pages_for(min(PASS_SLOTS, self._longest), self._pools[0].page_size)
        layout = (_CPU_PASS_READERS, 1, 1) if self._is_cpu else (_PASS_READERS, size // _PASS_READERS, span)
        return tuple(reach.by_text(texts, *layout) for reach in reaches)

    def _reaches(
        self, sequences: list[Sequence], starts: Ints, ends: Ints, size: int, tokens: int, rows: Ints | None = None
    ) -> list[Reach]:
        """Padded to `size` rows, if that is more. Each row is the sequence that `rows` names, or else the next one."""
        reaches, size = [], max(size, len(starts))
        for number, pool in enumerate(self._pools):
            lists = [sequence.pages[number] for sequence in sequences]
            pages = np.full((len(lists), pages_for(tokens, pool.page_size)), NOWHERE, np.int32)
            is_held = np.arange(pages.shape[1]) < np.array(list(map(len, lists)))[:, None]
            pages[is_held] = [page for own in lists for page in own]
            table = padded(pages if rows is None else pages[rows], size, NOWHERE)
            reaches.append(Reach.of(table, padded(starts, size), padded(ends, size), pool.page_size, pool.window))
        return reaches

    def _cpu_pages(self, sequences: list[Sequence], rows: int) -> tuple[int, ...]:
        """A CPU reads only the pages in use, so its pools never shrink."""
        if not self.made:
            room = rows * self._limits.sequences * min(_CPU_FIRST_TOKENS, sequences[0].cap)
            return tuple(min(pool.capacity, coarse(len(pool.holders) + room // pool.page_size)) for pool in self._pools)
        return tuple(
            size if len(pool.holders) <= size else min(pool.capacity, coarse(round(_CPU_GROWTH * len(pool.holders))))
            for pool, size in zip(self._pools, self.made[-1].pages, strict=True)
        )

    def _choose(self, sequences: int, once_forked: int, tokens: int, sharing: list[Ints]) -> Shape:
        """The cheapest shape that is made and fits, or else a new one. `sharing` counts each shared page's readers."""

        @functools.cache
        def visits(readers: tuple[int, int]) -> list[int]:
            return [int((-(-counts[counts > readers[0]] // readers[1])).sum()) for counts in sharing]

        def fits(shape: Shape) -> bool:
            needs = sequences, tokens, *extents, *visits(shape.readers)
            return bool(np.less_equal(needs, [shape.sequences, shape.tokens, *shape.pages, *shape.visits]).all())

        def with_room(count: float, growth: float) -> Shape:
            count = min(self.most, max(_FEWEST_SEQUENCES, pages_for(round(count), 32) * 32))
            pages = tuple(min(pool.capacity, round(growth * len(pool.holders))) for pool in self._pools)
            more = 1.1 * min(2, count / sequences)
            shared = (round(more * n) + size // 128 + 2 for n, size in zip(visits(readers), pages, strict=True))
            return Shape(count, tokens, pages, tuple(shared), readers)

        extents = [len(pool.holders) for pool in self._pools]
        options = itertools.product((1, 2, 4, 8), (8, 16, 32))
        readers = min(options, key=lambda own: self._cost(Shape(0, 0, tuple(extents), tuple(visits(own)), own)))
        best, tight = min(filter(fits, self.made), key=self._cost, default=None), with_room(1.05 * sequences, 1.03)
        if best:
            self._waste += max(0, self._cost(best) - 1.02 * self._cost(tight)) * self._limits.ahead
            if self._waste < _WORTH_COMPILING or len(self.made) >= _MOST_BY_CHOICE:
                return best
        self._waste = 0
        if not best:
            tight = self._widest = _covering(with_room(2 * once_forked, 4), self._widest)
        self.made.append(tight)
        return tight

    def _cost(self, shape: Shape) -> float:
        """In rows."""
        # A gathered page is read twice and written once, and each reader's scores add about a quarter of a page.
        pages = sum(shape.pages) * (3 + shape.readers[0]) / 4 + sum(shape.visits) * (12 + shape.readers[1]) / 4
        return shape.sequences + pages * (self._pools[0].page_size if self._pools else 0) / _SLOTS_AS_DEAR_AS_A_ROW


def _covering(one: Shape, other: Shape) -> Shape:
    """Each shape that a call forces covers the last such one, so that they are few."""
    pages, visits = (tuple(map(max, a, b)) for a, b in zip(one[2:4], other[2:4], strict=True))
    return Shape(max(one.sequences, other.sequences), one.tokens, pages, visits, one.readers)
