"""Whether a text ends in a loop. Holtzman et al.'s paper and their released script define that differently."""

from collections.abc import Callable

import numpy as np

from analysis.texts import Estimate, Ids, Texts, note_empty


def repetition(texts: Texts) -> Estimate:
    """The share of texts that end in three or more back-to-back copies of a phrase of two or more tokens."""
    return _share(texts, lambda copies: any(count >= 3 for period, count in copies.items() if period >= 2))


def repetition_degen(texts: Texts) -> Estimate:
    """The share of texts that loop according to the script in `ari-holtzman/degen`.

    Among periods 1 to 90 it takes the one with most copies at the end, the shortest on ties. That is a loop
    with two or more copies of a period of three or more, or with over 50 copies.
    """

    def loops(copies: dict[int, int]) -> bool:
        period = max((period for period in copies if period <= 90), key=copies.__getitem__, default=0)
        return period >= 3 or copies.get(period, 0) > 50

    return _share(texts, loops)


def _share(texts: Texts, loops: Callable[[dict[int, int]], bool]) -> Estimate:
    looping = np.array([loops(_final_copies(ids)) for ids in texts.tokens], float)
    return Estimate(float(looping.mean()), len(texts), note_empty(texts.tokens, "counted as not looping"), looping)


def _final_copies(ids: Ids) -> dict[int, int]:
    """How many back-to-back copies of its last `period` tokens end the text, for periods with two or more."""
    backwards, copies = ids[::-1], {}
    for period in np.flatnonzero(backwards[1 : len(ids) // 2 + 1] == backwards[:1]) + 1:
        agrees = backwards[period:] == backwards[:-period]
        run = len(agrees) if agrees.all() else agrees.argmin()
        if run >= period:
            copies[int(period)] = int(1 + run // period)
    return copies
