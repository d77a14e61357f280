"""Tells a model, in arrays, where its new tokens go in the pool and which pages each of them attends to."""

import collections
from collections import abc
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from decoding.paging.pool import Sequence
from decoding.paging.scheduler import Reading

Ints = NDArray[np.int32]
NOWHERE = 2**30
"""A slot, a position or a token past the end of every array."""

_SLOTS_IN_A_RUN = 128
# Gathering a page takes about three times as long as reading it where it lies.
_SHARE_TO_READ_IN_PLACE = 1 / 3


class Visit(NamedTuple):
    """Runs of pages that follow each other in a sequence, each with the new tokens that attend to it."""

    pages: Ints | None
    """[runs, span]. None is every page of the pool by itself, which is then read where it lies."""
    starts: Ints
    """[runs, span]: the position of each page's first slot."""
    readers: Ints
    """[runs, readers]: the numbers of tokens among the new ones."""


class View(NamedTuple):
    """Each new token is stored first. It then attends to the slots of its pages up to its own position.

    It may have room for more tokens than there are, so that attention is not compiled for every number of them.
    """

    positions: Ints
    slots: Ints
    """Counted through the pool: a page's number times its size, and the place in it."""
    visits: list[Visit]


class _Run(NamedTuple):
    number: int
    """Of its first page, in its readers' sequences."""
    pages: list[int]
    readers: list[int]


def of_a_step(sequences: abc.Sequence[Sequence], room: int, page_size: int, pool_size: int) -> View:
    """For one new token of each sequence. A page that they share is read once for several of them."""
    readers: dict[tuple[int, int], list[int]] = collections.defaultdict(list)
    for token, sequence in enumerate(sequences):
        for place in enumerate(sequence.pages[: sequence.length // page_size + 1]):
            readers[place].append(token)
    pages = [_Run(number, [page], tokens) for (number, page), tokens in readers.items()]
    span = max(1, _SLOTS_IN_A_RUN // page_size)

    if len(pages) < _SHARE_TO_READ_IN_PLACE * pool_size:
        is_few = len(sequences) <= 8
        own = [run for run in pages if len(run.readers) == 1 or is_few]
        visits = _gathered(_joined(own, span), 16, span, 1, page_size)
        shared = [run for run in pages if len(run.readers) > 1 and not is_few]
    else:
        # The pool as it lies serves each page's first reader, unless the page is gathered for many others anyway.
        visits = [_in_place([run for run in pages if len(run.readers) <= 2], page_size, pool_size)]
        shared = [run._replace(readers=run.readers[len(run.readers) == 2 :]) for run in pages if len(run.readers) > 1]
    runs = _joined(shared, span)
    visits += _gathered([run for run in runs if _is_large(run, span)], 8, span, 16, page_size)
    small = [
        _Run(run.number + n, [page], run.readers)
        for run in runs
        if not _is_large(run, span)
        for n, page in enumerate(run.pages)
    ]
    visits += _gathered(small, 32, 1, 4, page_size)
    lengths = [sequence.length for sequence in sequences]
    slots = [_slot(sequence, sequence.length, page_size) for sequence in sequences]
    return View(padded(lengths, room, 0), padded(slots, room, NOWHERE), visits)


def of_readings(readings: abc.Sequence[Reading], room: int, page_size: int) -> View:
    """For their tokens end to end."""
    positions, slots, runs = list[int](), list[int](), list[_Run]()
    span, most = max(1, _SLOTS_IN_A_RUN // page_size), 64
    for sequence, start, tokens in readings:
        for first in range(start, start + len(tokens), most):
            own = range(first, min(start + len(tokens), first + most))
            readers = list(range(len(positions), len(positions) + len(own)))
            positions += own
            slots += (_slot(sequence, position, page_size) for position in own)
            runs += [_Run(n, sequence.pages[n : n + span], readers) for n in range(0, own[-1] // page_size + 1, span)]
    return View(padded(positions, room, 0), padded(slots, room, NOWHERE), _gathered(runs, 8, span, most, page_size))


def padded(values: abc.Sequence[int], size: int, filler: int) -> Ints:
    return np.array([*values, *[filler] * (size - len(values))], np.int32)


def _slot(sequence: Sequence, position: int, page_size: int) -> int:
    return sequence.pages[position // page_size] * page_size + position % page_size


def _is_large(run: _Run, span: int) -> bool:
    return len(run.pages) == span and len(run.readers) > 8


def _in_place(pages: abc.Sequence[_Run], page_size: int, pool_size: int) -> Visit:
    starts, readers = np.full((2, pool_size, 1), NOWHERE, np.int32)
    places = [run.pages[0] for run in pages]
    starts[places, 0], readers[places, 0] = [run.number * page_size for run in pages], [run.readers[0] for run in pages]
    return Visit(None, starts, readers)


def _joined(pages: abc.Sequence[_Run], span: int) -> list[_Run]:
    """Pages that follow each other for the same readers, as runs of up to `span`."""
    runs, latest = list[_Run](), dict[tuple[int, ...], _Run]()
    for number, (page,), readers in pages:
        run = latest.get(tuple(readers))
        if run and run.number + len(run.pages) == number and len(run.pages) < span:
            run.pages.append(page)
        else:
            runs.append(_Run(number, [page], readers))
            latest[tuple(readers)] = runs[-1]
    return runs


def _gathered(runs: abc.Sequence[_Run], size: int, span: int, most: int, page_size: int) -> list[Visit]:
    """Visits of one shape: of `size` runs, each of `span` pages and with `most` readers."""
    cut = [run._replace(readers=run.readers[n : n + most]) for run in runs for n in range(0, len(run.readers), most)]
    room = len(cut) + -len(cut) % size
    pages, starts = np.zeros((room, span), np.int32), np.full((room, span), NOWHERE, np.int32)
    readers = np.full((room, most), NOWHERE, np.int32)
    for row, run in enumerate(cut):
        pages[row, : len(run.pages)], readers[row, : len(run.readers)] = run.pages, run.readers
        starts[row, : len(run.pages)] = range(
            run.number * page_size, (run.number + len(run.pages)) * page_size, page_size
        )
    return [Visit(*(x[first : first + size] for x in (pages, starts, readers))) for first in range(0, room, size)]
