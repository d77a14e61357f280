"""Methods that draw whole texts as plain sampling does, and return one of them."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from decoding.errors import DecodingError, StrategyError
from decoding.rules.truncation import Greedy
from decoding.search.method import Search
from decoding.search.utilities import UTILITIES
from decoding.strategies.component import Size
from decoding.strategies.rule import Rule
from decoding.strategies.utility import Utility


class _Selection(Search):
    n: Size

    depends_on_cap: ClassVar[bool] = True

    @property
    def candidates(self) -> int:
        return self.n

    def tokens_spent(self, length: int, accepted: Sequence[bool | None] | None, steps: int | None) -> int | None:
        return None

    def objection(self, rule: Rule) -> str | None:
        return "all candidates would be the same" if isinstance(rule, Greedy) else None

    def merits(self, logprobs: Sequence[NDArray[np.float32]], texts: Callable[[], list[str]]) -> NDArray[np.float64]:
        """Of each candidate. The first with the highest is returned."""
        raise NotImplementedError


class BestOf(_Selection):
    """Of `n` texts that the rules draw, the one with the highest mean log-probability under the model."""

    def merits(self, logprobs: Sequence[NDArray[np.float32]], texts: Callable[[], list[str]]) -> NDArray[np.float64]:
        return np.array([of_text.mean(dtype=np.float64) for of_text in logprobs])


class Mbr(_Selection):
    """Of `n` texts that the rules draw, the one with the highest mean `utility` against all (Eikema and Aziz, 2020)."""

    utility: str = "chrf"

    def among(self, known: Mapping[str, Any]) -> "Mbr":
        """The same method, which has found its utility among the built-in ones and a user's classes."""
        utilities = UTILITIES | {name: cls for name, cls in known.items() if issubclass(cls, Utility)}
        if self.utility not in utilities and "found" not in vars(self):
            raise StrategyError(f"{self.name}: unknown utility {self.utility!r}. They are {', '.join(utilities)}")
        resolved = copy.copy(self)
        vars(resolved)["found"] = utilities.get(self.utility) or vars(self)["found"]
        return resolved

    def merits(self, logprobs: Sequence[NDArray[np.float32]], texts: Callable[[], list[str]]) -> NDArray[np.float64]:
        candidates = texts()
        distinct = {text: number for number, text in enumerate(dict.fromkeys(candidates))}
        try:
            table = np.array(vars(self.among({}))["found"]().pairwise(list(distinct)), np.float64)
            if table.shape != (len(distinct),) * 2 or not np.isfinite(table).all():
                raise ValueError("it must give a finite number for each pair of texts")
        except Exception as error:
            raise DecodingError(f"the utility {self.utility} failed with {type(error).__name__}: {error}") from error
        places = [distinct[text] for text in candidates]
        # A sum that is rounded once does not depend on its order, so equal candidates tie.
        return np.array([math.fsum(row) for row in table[:, places].tolist()])[places]
