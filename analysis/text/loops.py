"""Finds loops anywhere in a text: copies of a phrase in a row.

Where a phrase of 2k to 4k characters repeats, some block of k that starts at a multiple of k comes again that much
later. So each doubling of k takes one pass over the text, in which hashes stand for the blocks.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SHORTEST_PHRASE, LONGEST_PHRASE = 16, 16_383
"""In characters. A shorter phrase counts once its copies make up such a one. The upper limit keeps the time linear."""
SHORTEST_LOOP, THIRD_COPY = 96, 16
"""The characters of a loop, and how many of its third copy must be there: a cap may cut off the rest of a long one."""
NUMBERED_COPIES = 10
"""Where their numbers differ, fewer copies are common in a worked solution, which tries one case after another."""
_FIRST_DENSE, _ZERO = 0x2E80, np.uint64(ord("0"))
"""From Chinese on, a character is about a token, and counts as three. So is a line break, which counts as four."""
_CHARACTERS_AT_ONCE = 2**16
_BASE, _BEYOND_UNICODE = 0x9E3779B97F4A7C15, 0x110000

Spans = NDArray[np.int64]
"""The starts and ends of stretches that do not overlap, in order, as [stretches, 2]."""


def loops_in(texts: Iterable[str]) -> list[Spans]:
    """For each text, which of its characters lie in loops."""
    texts = list(texts)
    batch = np.cumsum([len(text) + 1 for text in texts]) // _CHARACTERS_AT_ONCE
    batches = itertools.groupby(zip(batch, texts, strict=True), key=lambda pair: pair[0])
    return [spans for _, pairs in batches for spans in _in_batch([text for _, text in pairs])]


def _in_batch(texts: Sequence[str]) -> list[Spans]:
    """They are read end to end, each followed by a symbol that occurs nowhere else."""
    joined = "".join(text + " " for text in texts).encode("utf-32-le", "surrogatepass")
    symbols, ends = np.frombuffer(joined, "<u4").astype(np.uint64), np.cumsum([len(text) + 1 for text in texts])
    symbols[ends - 1] = _BEYOND_UNICODE + np.arange(len(texts))
    sizes = 1 + 2 * (symbols >= _FIRST_DENSE) + 3 * (symbols == ord("\n"))
    longest, is_digit = np.diff(np.cumsum(sizes)[ends - 1], prepend=0).max(), symbols - _ZERO < 10
    places = np.repeat(np.arange(len(symbols)), sizes)
    found = [places[_repeats(symbols[places], longest, _for_equal_copies)]]
    if is_digit.any():
        places = places[~(is_digit & np.roll(is_digit, 1))[places]]  # a whole number becomes one symbol
        numbered = np.where(is_digit, _ZERO, symbols)[places]
        found.append(places[_repeats(numbered, longest, lambda phrase: NUMBERED_COPIES * phrase)])
    spans = _united(np.concatenate(found))
    by_text = np.split(spans, np.searchsorted(spans[:, 0], ends[:-1]))
    return [own - start for own, start in zip(by_text, [0, *ends[:-1]], strict=True)]


def _for_equal_copies(phrase: Any) -> Any:
    return np.maximum(2 * phrase + THIRD_COPY, SHORTEST_LOOP)


def _repeats(symbols: NDArray[np.uint64], longest: int, needed: Callable[[Any], Any]) -> NDArray[np.int64]:
    """The starts and ends of the stretches that repeat a phrase for as long as is `needed`. They may overlap."""
    count, found = len(symbols), [np.zeros((0, 2), np.int64)]
    powers, inverses = _powers(1 << count.bit_length())
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(symbols * powers[:count])])

    def repeats(start: Any, end: Any, period: Any) -> NDArray[np.bool_]:
        """Whether the symbols from `start` to `end` come again `period` later."""
        return (sums[end] - sums[start]) * powers[period] == sums[end + period] - sums[start + period]

    block = SHORTEST_PHRASE // 2
    while 2 * block <= LONGEST_PHRASE and needed(2 * block) <= longest:
        hashes = (sums[block:] - sums[:-block]) * inverses[: count + 1 - block]
        start, end, period = _recurring(hashes, block)
        is_possible = end - start + period + 2 * block > needed(period)
        start, end, period = start[is_possible], end[is_possible], period[is_possible]
        # A binary search takes each stretch as far as it goes both ways, which is less than a further block.
        for step in 1 << np.arange(block.bit_length() - 1)[::-1] if len(start) else ():
            earlier, later = np.maximum(start - step, 0), np.minimum(end + step, count - period)
            start = np.where(repeats(earlier, start, period), earlier, start)
            end = np.where(repeats(end, later, period), later, end)
        found.append(np.column_stack([start, end + period])[end + period - start >= needed(period)])
        block *= 2
    return np.concatenate(found)


def _recurring(hashes: NDArray[np.uint64], block: int) -> tuple[NDArray[np.int64], ...]:
    """The start, the end and the period of each row of whole blocks that come again from 2 to 4 blocks later."""
    own = hashes[::block]
    later = sliding_window_view(np.append(hashes[2 * block :], np.ones(4 * block, np.uint64)), 2 * block)[::block]
    recurs = np.zeros((len(own) + 2, 2 * block), bool)  # [blocks, periods], between two rows of none
    recurs[1:-1] = later[: len(own)] == own[:, None]
    row, column = np.divmod(np.flatnonzero(recurs[1:] != recurs[:-1]), 2 * block)
    order = np.argsort(column, kind="stable")
    return row[order][::2] * block, row[order][1::2] * block, column[order][::2] + 2 * block


@functools.cache
def _powers(count: int) -> NDArray[np.uint64]:
    """Of the hash's base and of its inverse, modulo 2 to the 64, as [2, count]."""
    factors = np.array([[_BASE], [pow(_BASE, -1, 2**64)]], np.uint64)
    return np.hstack([np.ones((2, 1), np.uint64), np.cumprod(np.repeat(factors, count - 1, axis=1), axis=1)])


def _united(spans: NDArray[np.int64]) -> Spans:
    spans = spans[np.argsort(spans[:, 0])]
    reach = np.maximum.accumulate(spans[:, 1])
    is_first = spans[:, 0] > np.append(-1, reach[:-1])
    return np.column_stack([spans[is_first, 0], reach[np.roll(is_first, -1)]])
