"""Divides work evenly: among workers, among a machine's devices or cores, and into files."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

from decoding.batching.rows import Copy, Request

T = TypeVar("T")

_COPIES_TOGETHER = 64


def dealt(requests: Sequence[Request], hands: int) -> list[list[Request]]:
    """In turn. A prompt's rows share its pages, so they stay together unless there are too few prompts."""
    together = _COPIES_TOGETHER if len(requests) < 4 * hands else max(len(request.copies) for request in requests)
    shares, turns = [list[Request]() for _ in range(hands)], itertools.cycle(range(hands))
    for request in requests:
        by_hand: dict[int, list[Copy]] = {}
        for copies in split_evenly(request.copies, together):
            by_hand.setdefault(next(turns), []).extend(copies)
        for hand, copies in by_hand.items():
            shares[hand].append(request._replace(copies=copies))
    return shares


def split_evenly(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """The fewest runs of at most `most` items. Their sizes differ by at most one, the larger ones first."""
    if not items:
        return []
    count = math.ceil(len(items) / most)
    size, larger = divmod(len(items), count)
    starts = [index * size + min(index, larger) for index in range(count + 1)]
    return [items[starts[index] : starts[index + 1]] for index in range(count)]
