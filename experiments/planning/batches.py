"""Decides the size and the shape of everything that is decoded together.

The plan is a pure function of its arguments. A resumed run therefore meets the very batches that the interrupted
one would have run, and draws the same tokens.
"""

import collections
import math
import sys
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeVar

from analysis.keys import RowKey
from decoding import Strategy
from decoding.batching.sharding import RowSharding
from decoding.engine.decoder import batch_kind
from decoding.engine.generation import Copy
from decoding.search.method import method_of
from experiments.prompts.prompt import Prompt

T = TypeVar("T")

_NARROWEST = 64
# XLA's CPU backend gives sampling and small operations one thread, so two halves side by side keep more cores busy.
# Halves of fewer rows lose more than that, since each reads all the weights.
_ROWS_TO_HALVE_ON_CPU = 32


class Part(NamedTuple):
    """Prompts that go to the devices in one array."""

    prompts: Sequence[Prompt]
    shape: tuple[int, int]
    """The number of prompts and the width that they are padded to."""

    def padded_for(self, shards: int) -> "Part":
        """Every shard gets as many prompts."""
        count, width = self.shape
        return Part(self.prompts, (math.ceil(count / shards) * shards, width))

    def halves(self, shards: int) -> list["Part"]:
        """Both have one shape, and so share one compilation."""
        count, width = self.shape
        return [Part(half, (math.ceil(count / 2), width)).padded_for(shards) for half in halves(self.prompts)]


class Block(NamedTuple):
    """Prompts that are prefilled once, and the batches that continue them. Each batch becomes one file."""

    prompts: Sequence[Prompt]
    shape: tuple[int, int]
    """Blocks of one shape share their compilations, so a small last block is padded to the others' size."""
    batches: Sequence[Sequence[Copy]]
    parts: Sequence[Part]
    """The prompts as they are decoded: all together, or on CPU as two halves side by side."""


class MemoryBudget(NamedTuple):
    """The bytes that a batch may take on each shard, and what fills them. By default any batch fits."""

    total: int = sys.maxsize
    per_prompt: int = 0
    per_row: int = 1
    shards: int = 1

    @property
    def rows_of_a_prompt(self) -> int:
        """A prompt's rows all lie on one shard."""
        return (self.total - self.per_prompt) // self.per_row

    def prompts(self, rows: int) -> int:
        """How many prompts fit, with so many rows each."""
        return self.shards * max(1, self.total // (self.per_prompt + rows * self.per_row))


_UNLIMITED, _ONE_DEVICE = MemoryBudget(), RowSharding()


def plan_blocks(
    prompts: Sequence[Prompt],
    cells: Iterable[Strategy],
    samples: int,
    batch_size: int,
    stored: Container[RowKey],
    budget: MemoryBudget = _UNLIMITED,
    sharding: RowSharding = _ONE_DEVICE,
) -> list[Block]:
    """Cover every row that is not `stored`, in batches that fit `batch_size` and `budget`, or else hold one row."""
    # Cells of one family go side by side, where their parameters can be stacked.
    ordered = sorted(cells, key=lambda cell: (cell.family, cell.label))
    copies = [Copy(cell, sample) for cell in ordered for sample in range(samples)]
    blocks = []
    for missing, group in _by_missing_copies(prompts, copies, stored):
        batches = _into_batches(missing, min(batch_size // budget.shards, budget.rows_of_a_prompt))
        rows_a_prompt = max(map(cost, batches))
        shares = split_evenly(group, max(1, min(batch_size // rows_a_prompt, budget.prompts(rows_a_prompt))))
        for share in shares:
            shape = len(shares[0]), _padded_width(len(share[-1].tokens), len(group[-1].tokens))
            blocks.append(Block(share, shape, batches, _parts(Part(share, shape), rows_a_prompt, sharding)))
    return blocks


def cost(copies: Sequence[Copy]) -> int:
    """How many plain rows these copies of one prompt are worth. A beam search counts once for each beam."""
    return len(copies) * method_of(copies[0].strategy).cost


def split_evenly(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """The fewest runs of at most `most` items. Their sizes differ by at most one, the larger ones first."""
    if not items:
        return []
    count = math.ceil(len(items) / most)
    size, larger = divmod(len(items), count)
    starts = [index * size + min(index, larger) for index in range(count + 1)]
    return [items[starts[index] : starts[index + 1]] for index in range(count)]


def halves(items: Sequence[T]) -> list[Sequence[T]]:
    return split_evenly(items, math.ceil(len(items) / 2))


def row_keys(prompts: Iterable[Prompt], copies: Sequence[Copy]) -> list[RowKey]:
    """The rows of one batch."""
    labelled = [(copy.strategy.label, copy.sample) for copy in copies]
    return [(label, prompt.prompt_id, sample) for prompt in prompts for label, sample in labelled]


def _by_missing_copies(
    prompts: Sequence[Prompt], copies: Sequence[Copy], stored: Container[RowKey]
) -> list[tuple[list[Copy], list[Prompt]]]:
    """Group the prompts that lack the same copies. Within a group they are in order of length."""
    labelled = [(copy.strategy.label, copy.sample) for copy in copies]
    groups = collections.defaultdict(list)
    for prompt in sorted(prompts, key=lambda prompt: (len(prompt.tokens), prompt.prompt_id)):
        missing = (i for i, (label, sample) in enumerate(labelled) if (label, prompt.prompt_id, sample) not in stored)
        groups[tuple(missing)].append(prompt)
    return [([copies[i] for i in missing], group) for missing, group in groups.items() if missing]


def _into_batches(copies: Sequence[Copy], most_rows: int) -> list[Sequence[Copy]]:
    """Copies share a batch only if they are of one `batch_kind`."""
    by_kind = collections.defaultdict(list)
    for copy in copies:
        by_kind[batch_kind(copy.strategy)].append(copy)
    return [batch for alike in by_kind.values() for batch in split_evenly(alike, max(1, most_rows // cost(alike[:1])))]


def _parts(whole: Part, rows_a_prompt: int, sharding: RowSharding) -> list[Part]:
    if sharding.is_serial and len(whole.prompts) > 1 and whole.shape[0] * rows_a_prompt >= _ROWS_TO_HALVE_ON_CPU:
        return whole.halves(sharding.shards)
    return [whole.padded_for(sharding.shards)]


def _padded_width(length: int, longest: int) -> int:
    """Every width is a compilation, so widths are powers of two, up to the longest prompt."""
    return min(longest, max(_NARROWEST, 1 << (length - 1).bit_length()))
