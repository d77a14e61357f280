"""Whether a text ends in a loop. Holtzman et al.'s paper and their released script define that differently."""

import math

import numpy as np

from analysis.metrics.base.estimators import of_mean
from analysis.metrics.base.texts import Ids, Texts, once_per_cell
from analysis.statistics.estimate import Estimate

_POLICY = "counted as not looping"
_ODD_TOKENS = 3


def repetition(texts: Texts) -> Estimate:
    """The share of texts that end in three or more back-to-back copies of a phrase of two or more tokens."""
    return of_mean(texts, _loops(texts) > 0, "", texts.note_empty(_POLICY))


def repetition_degen(texts: Texts) -> Estimate:
    """The share of texts that loop according to the script in `ari-holtzman/degen`.

    Among periods 1 to 90 it takes the one with most copies at the end, the shortest on ties. That is a loop
    with two or more copies of a period of three or more, or with over 50 copies.
    """

    def loops(tails: dict[int, int]) -> bool:
        copies = {period: tail // period for period, tail in tails.items() if period <= 90}
        period = max(copies, key=copies.__getitem__, default=0)
        return period >= 3 or copies.get(period, 0) > 50

    return of_mean(texts, [loops(_periodic_tails(ids)) for ids in texts.tokens], "", texts.note_empty(_POLICY))


def loop_start(texts: Texts) -> Estimate:
    """The mean position, from 0, at which the final loop begins, among the texts that `repetition` counts."""
    starts = texts.lengths - np.where(_loops(texts) > 0, _loops(texts), math.nan)
    return of_mean(texts, starts, "no text loops")


def _final_loop(ids: Ids, text: str = "") -> int:
    """How many tokens at the end belong to a loop that `repetition` counts.

    A text that loops to its last character may yet end in other tokens: a space without the word that it belongs to,
    half a word, or a stop string.
    """
    if (length := _loop_length(_periodic_tails(ids))) or not text:
        return length
    for odd in range(1, _ODD_TOKENS + 1):
        if length := _loop_length(_periodic_tails(ids[:-odd])):
            characters = np.array(list(map(ord, text.rstrip())))
            return length + odd if _loop_length(_periodic_tails(characters)) >= length else 0
    return 0


@once_per_cell
def _loops(texts: Texts) -> Ids:
    written = texts.rows["text"].fillna("") if "text" in texts.rows else [""] * len(texts)
    return np.array(list(map(_final_loop, texts.tokens, written)))


def _loop_length(tails: dict[int, int]) -> int:
    return max((tail for period, tail in tails.items() if period >= 2 and tail >= 3 * period), default=0)


def _periodic_tails(ids: Ids) -> dict[int, int]:
    """For each period, how many tokens at the end repeat with it, if that is two copies or more."""
    backwards, tails = ids[::-1], {}
    for period in np.flatnonzero(backwards[1 : len(ids) // 2 + 1] == backwards[:1]) + 1:
        agrees = backwards[period:] == backwards[:-period]
        run = len(agrees) if agrees.all() else agrees.argmin()
        if run >= period:
            tails[int(period)] = int(run + period)
    return tails
