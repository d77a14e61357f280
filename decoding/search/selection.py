"""Searches that draw whole texts as plain sampling does, and return the best of them."""

import math
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from decoding.errors import DecodingError, StrategyError
from decoding.rules.truncation import Greedy
from decoding.search.continuation import Continuation
from decoding.search.interface import Search
from decoding.search.judge import Judge
from decoding.search.lm import Lm
from decoding.search.utilities import UTILITIES
from decoding.strategies.component import Size
from decoding.strategies.rule import Rule
from decoding.strategies.strategy import Strategy
from decoding.strategies.utility import Utility


class Selection(Search):
    """Among equal texts, it returns the first."""

    n: Size

    patience: ClassVar[float] = math.inf
    forks: ClassVar[bool] = False

    def objection(self, rule: Rule) -> str | None:
        return "all candidates would be the same" if isinstance(rule, Greedy) else None


class BestOf(Selection):
    """Of `n` texts that the rules draw, the best `by` its mean 'logprob' or its 'reward' (Cobbe et al., 2021)."""

    by: str = "logprob"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by not in ("logprob", "reward"):
            raise StrategyError(f"{self.name}: by must be 'logprob' or 'reward', not {self.by!r}")

    @property
    def needs(self) -> tuple[str, ...]:
        return ("reward",) if self.by == "reward" else ()

    async def run(self, root: Continuation, lm: Lm) -> Continuation:
        texts = await lm.extend([root] * self.n)
        if self.by == "reward":
            return texts[(await lm.reward(texts)).argmax()]
        return max(texts, key=lambda text: float(text.logprobs.mean(dtype=np.float64)))


class Mbr(Selection):
    """Of `n` texts that the rules draw, the one with the highest mean `utility` against all (Eikema and Aziz, 2020)."""

    utility: str = "chrf"

    async def run(self, root: Continuation, lm: Lm) -> Continuation:
        texts = await lm.extend([root] * self.n)
        distinct = {text.text: text for text in texts}
        try:
            own = self.own_utility
            given = own().pairwise(list(distinct)) if own else lm._utilities(self.utility, list(distinct.values()))
            if (table := np.array(given, np.float64)).shape != (len(distinct),) * 2 or not np.isfinite(table).all():
                raise ValueError("it must give a finite number for each pair of texts")
        except Exception as error:
            raise DecodingError(f"the utility {self.utility} failed with {type(error).__name__}: {error}") from error
        places = list(map(list(distinct).index, (text.text for text in texts)))
        # A sum that is rounded once does not depend on its order, so equal candidates tie.
        return texts[int(np.array([math.fsum(row) for row in table[:, places].tolist()])[places].argmax())]

    def check(self, judge: Judge, samples: int) -> None:
        super().check(judge, samples)
        if not (self.own_utility or self.utility in judge.utilities):
            raise StrategyError(f"{self.name}: unknown utility {self.utility!r}. They are {', '.join(self._utilities)}")

    @property
    def own_utility(self) -> type[Utility] | None:
        """None if `utility` must be a metric."""
        return self._utilities.get(self.utility)

    @property
    def _utilities(self) -> dict[str, type[Utility]]:
        return UTILITIES | {name: cls for name, cls in self._known_classes.items() if issubclass(cls, Utility)}


def metrics_as_utilities(cells: Iterable[Strategy]) -> list[str]:
    searches = (cell.search for cell in cells if isinstance(cell.search, Mbr))
    return list(dict.fromkeys(search.utility for search in searches if not search.own_utility))
