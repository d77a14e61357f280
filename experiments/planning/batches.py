"""Cuts the rows that a run lacks into batches of few shapes.

The plan is a pure function of its arguments. A resumed run therefore meets the very batches that the interrupted
one would have run, and draws the same tokens.
"""

import collections
import sys
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeVar

from decoding import Strategy
from decoding.engine.decoder import batch_kind
from decoding.engine.generation import Copy
from decoding.search.method import method_of
from experiments.prompts.prompt import Prompt

T = TypeVar("T")
RowKey = tuple[str, int, int]
"""A row within one model and variant: its strategy's label, its prompt's id, and its sample."""

_NARROWEST = 64


class Block(NamedTuple):
    """Prompts that are prefilled together, once, and the batches that continue them."""

    prompts: Sequence[Prompt]
    shape: tuple[int, int]
    """The number of prompts and the width that the block is padded to."""
    batches: Sequence[Sequence[Copy]]


class Room(NamedTuple):
    """The bytes that a batch may take in each group of devices, and what fills them. By default any batch fits."""

    budget: int = sys.maxsize
    per_prompt: int = 0
    per_row: int = 1
    groups: int = 1

    @property
    def rows_of_a_prompt(self) -> int:
        """A prompt's rows all lie in one group."""
        return (self.budget - self.per_prompt) // self.per_row

    def prompts(self, rows: int) -> int:
        """How many prompts fit, with so many rows each."""
        return self.groups * max(1, self.budget // (self.per_prompt + rows * self.per_row))


_ENDLESS = Room()


def plan_blocks(
    prompts: Sequence[Prompt],
    cells: Iterable[Strategy],
    samples: int,
    batch_size: int,
    stored: Container[RowKey],
    room: Room = _ENDLESS,
) -> list[Block]:
    """Cover every row that is not `stored`, in batches that fit `batch_size` and `room`, or else hold one row."""
    # Cells of one family go side by side, where their parameters can be stacked.
    ordered = sorted(cells, key=lambda cell: (cell.family, cell.label))
    copies = [Copy(cell, sample) for cell in ordered for sample in range(samples)]
    labels = [copy.strategy.label for copy in copies]
    by_need = collections.defaultdict(list)
    for prompt in sorted(prompts, key=lambda prompt: (len(prompt.tokens), prompt.prompt_id)):
        lacking = (i for i, copy in enumerate(copies) if (labels[i], prompt.prompt_id, copy.sample) not in stored)
        by_need[tuple(lacking)].append(prompt)
    by_need.pop((), None)

    blocks, most = [], min(batch_size // room.groups, room.rows_of_a_prompt)
    for need, needy in by_need.items():
        kinds = collections.defaultdict(list)
        for i in need:
            kinds[batch_kind(copies[i].strategy)].append(copies[i])
        batches = [batch for alike in kinds.values() for batch in split_evenly(alike, max(1, most // cost(alike[:1])))]
        rows = max(map(cost, batches))
        parts = split_evenly(needy, max(1, min(batch_size // rows, room.prompts(rows))))
        longest = len(needy[-1].tokens)
        blocks += [Block(part, (len(parts[0]), _width(len(part[-1].tokens), longest)), batches) for part in parts]
    return blocks


def cost(copies: Sequence[Copy]) -> int:
    """How many plain rows these copies of one prompt are worth. A beam counts once for each lane."""
    return len(copies) * method_of(copies[0].strategy).cost


def split_evenly(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """The fewest runs of at most `most` items. Their sizes differ by at most one, the larger ones first."""
    if not (count := -(-len(items) // most)):
        return []
    size, larger = divmod(len(items), count)
    starts = [index * size + min(index, larger) for index in range(count + 1)]
    return [items[starts[index] : starts[index + 1]] for index in range(count)]


def row_keys(prompts: Iterable[Prompt], copies: Sequence[Copy]) -> list[RowKey]:
    """The rows of one batch."""
    labelled = [(copy.strategy.label, copy.sample) for copy in copies]
    return [(label, prompt.prompt_id, sample) for prompt in prompts for label, sample in labelled]


def _width(length: int, longest: int) -> int:
    """Every width is a compilation, so widths are powers of two, up to the longest prompt."""
    return min(longest, max(_NARROWEST, 1 << (length - 1).bit_length()))
