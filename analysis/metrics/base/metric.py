"""What is known of a metric beside its values."""

import dataclasses
import math
from collections.abc import Callable

from analysis.metrics.base.texts import Texts
from analysis.scorers.scorer import Scorer
from analysis.statistics.estimate import Estimate


@dataclasses.dataclass(frozen=True)
class Metric:
    """A pure function of a cell's stored generations, and how to bound, rank and show it."""

    compute: Callable[[Texts], Estimate]
    heading: str
    decimals: int = 2
    reads: tuple[str, ...] = ("tokens",)
    """The columns that it needs. Where one is null, the value is missing."""
    may_read: tuple[str, ...] = ()
    """The columns that it uses where they are given."""
    scored: str | None = None
    """The one of them that holds a model's output. The metric is taken under each model that gave such a column."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    is_percent: bool = False
    """Stored as a fraction, shown as a percentage."""
    is_share: bool = False
    """The share of texts or prompts that have some property."""
    is_exponential: bool = False
    """The exponential of a mean."""
    may_be_fixed: bool = False
    """Whether a value that all prompts share is set by the strategy, and so has no uncertainty."""
    pools_samples: bool = False
    """Whether the samples of a prompt affect each other's part in it, so that they cannot be weighted."""
    direction: int = 0
    """1 if more means better or more diverse text, -1 if less does."""
    ideal: float | None = None
    """The value to aim for, where that is not the human one."""
    summary: str = ""
    is_of_one_text: bool = False
    """Whether each text has a value that no other text affects, so that it can be a reward."""
    looks_at_code: bool = False
    """Whether it needs the sandbox."""
    needs_read_answers: bool = False
    """Whether a verdict is not enough, since it needs the answer that a text gives."""
    samples: int = 1
    """The fewest samples of a prompt with which it has a value."""
    plugin: type | None = None
    """The user's class, if it is theirs."""
    scorer: Scorer | None = None
    """The model of a learned metric."""
    check: Callable[[], None] = lambda: None
    """Raises if it is sure to fail, whatever the texts. It may fetch a scorer's description, and no weights."""

    @property
    def is_of_a_task(self) -> bool:
        """Whether it judges a text by a right answer or a reference."""
        return "text" in self.reads and not {"answer", "reference"}.isdisjoint(self.reads)
