"""Counts the n-grams of a cell's texts, as sparse matrices that a product then sums over any subset of texts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from analysis.metrics.base.texts import Ids, Texts, once_per_cell

# Subsets are counted this many at a time, so that their memberships stay in the processor's cache.
_SUBSETS_AT_ONCE = 32
EVERYWHERE = 128
"""What this many prompts have needs no counting: a quarter has fewer than two of them once in 10^14 times."""


class _Occurrences(NamedTuple):
    """Where the n-grams that occur more than once start, sorted by n-gram, and their numbers from 0."""

    start: Ids
    gram: Ids


@once_per_cell
def repeated_ngrams(texts: Texts, order: int) -> sparse.csr_array:
    """How often each text holds each n-gram that occurs more than once in the cell, as [n-grams, texts]."""
    start, gram = _occurrences(texts, order)
    pairs, times = np.unique(gram * len(texts) + _flat(texts)[1][start], return_counts=True)
    shape = (gram.max(initial=-1) + 1, len(texts))
    return sparse.csr_array((times.astype(np.float32), np.divmod(pairs, len(texts))), shape=shape)


def total_ngrams(texts: Texts, order: int) -> Ids:
    return np.maximum(0, texts.lengths - order + 1)


def in_blocks(members: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    """The columns of `members`, a few at a time."""
    return map(np.ascontiguousarray, np.array_split(members, max(1, members.shape[1] // _SUBSETS_AT_ONCE), axis=1))


@once_per_cell
def _flat(texts: Texts) -> tuple[Ids, Ids]:
    """All tokens in a row, and the text of each. A last entry belongs to no text."""
    return np.concatenate([*texts.tokens, [0]]), np.append(np.repeat(np.arange(len(texts)), texts.lengths), -1)


@once_per_cell
def _occurrences(texts: Texts, order: int) -> _Occurrences:
    """Only an n-gram whose first n - 1 tokens repeat can repeat, so each order sorts fewer than the last."""
    tokens, text = _flat(texts)
    everywhere = np.arange(len(tokens) - 1)
    start, gram = _occurrences(texts, order - 1) if order > 1 else (everywhere, np.zeros_like(everywhere))
    fits = text[start + order - 1] == text[start]
    start = start[fits]
    keys = gram[fits] * (tokens.max() + 1) + tokens[start + order - 1]
    by_key = np.argsort(keys)
    keys = keys[by_key]
    is_first = np.diff(keys, prepend=-1) != 0
    repeats = ~(is_first & np.append(is_first[1:], True)[: len(keys)])
    return _Occurrences(start[by_key[repeats]], np.cumsum(is_first[repeats]) - 1)
