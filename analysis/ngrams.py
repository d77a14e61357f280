"""Counts every n-gram of a corpus in linear time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.texts import Ids


class Counts(NamedTuple):
    """One entry for each distinct pair of a text and an n-gram in it. Both are numbered from 0."""

    text: Ids
    gram: Ids
    times: Ids


def count_ngrams(tokens: Sequence[Ids], max_order: int) -> Iterator[Counts]:
    """Yield the counts of orders 1 to `max_order`.

    An n-gram's number comes from hashing the pair (number of its first n - 1 tokens, its last token).
    """
    text = np.repeat(np.arange(len(tokens)), [len(ids) for ids in tokens])
    words, vocabulary = pd.factorize(np.concatenate(tokens))
    owner = np.append(text, -1)
    starts, grams = np.arange(len(words)), words.astype(np.int64)
    for order in range(1, max_order + 1):
        if order > 1:
            fits = owner[starts + order - 1] == text[starts]
            starts = starts[fits]
            grams = pd.factorize(grams[fits] * len(vocabulary) + words[starts + order - 1])[0].astype(np.int64)
        entry, pairs = pd.factorize(grams * len(tokens) + text[starts])
        yield Counts(pairs % len(tokens), pairs // len(tokens), np.bincount(entry, minlength=len(pairs)))
