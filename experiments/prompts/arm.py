"""An arm of a study: one model with one variant of the prompts. Every strategy runs on every arm."""

import collections
import dataclasses

from analysis.keys import HUMAN, CellKey
from decoding.search.judge import Judge
from experiments.data.records import Record
from experiments.data.truth import Truth
from experiments.errors import ExperimentError
from experiments.models.author import Author
from experiments.models.model_set import ModelSet
from experiments.prompts.prompt import Prompt
from experiments.settings.variants import DEFAULT_VARIANT
from lm.lexicon import Lexicon


@dataclasses.dataclass(frozen=True)
class Arm:
    models: Author
    variant: str
    prompts: list[Prompt]
    dropped: dict[int, str] = dataclasses.field(default_factory=dict)
    """The documents that gave no prompt, by their position, with the reason."""
    truths: dict[int, Truth] = dataclasses.field(default_factory=dict)
    """By prompt id."""
    records: dict[int, Record] = dataclasses.field(default_factory=dict)
    """By prompt id, where a user's metric may want to read them."""
    leaked: int = 0
    """How many prompts are also few-shot examples."""
    task: str = ""
    """Its name, in a config with tasks."""
    judge: Judge = dataclasses.field(default_factory=Judge)
    """What its searches learn of their texts."""
    starters: dict[int, str] = dataclasses.field(default_factory=dict)
    """By prompt id, where texts are read as code: the question that may hold imports and helpers."""
    passed_over: set[int] = dataclasses.field(default_factory=set)
    """The documents whose prompts `data.offset` leaves out."""

    @property
    def checkpoint(self) -> Lexicon:
        return self.models.checkpoint

    @property
    def is_served(self) -> bool:
        return not isinstance(self.models, ModelSet)

    @property
    def engine(self) -> ModelSet:
        """Its models, for work that needs their weights."""
        if not isinstance(self.models, ModelSet):
            raise ExperimentError(f"this needs our own engine, and {self.checkpoint.name} is on a server")
        return self.models

    @property
    def key(self) -> dict[str, str]:
        return {"model": self.checkpoint.name, "variant": self.variant}

    @property
    def cell_keys(self) -> list[CellKey]:
        """The human row first, if there is one."""
        labels = [cell.label for cell in self.models.cells]
        return [
            (self.checkpoint.name, self.variant, label) for label in ([HUMAN, *labels] if self.has_humans else labels)
        ]

    @property
    def has_humans(self) -> bool:
        return self.prompts[0].human is not None

    @property
    def longest_prompt(self) -> Prompt:
        return max(self.prompts, key=lambda prompt: len(prompt.tokens))

    @property
    def reasons(self) -> dict[str, int]:
        """How many documents were dropped for each."""
        return dict(collections.Counter(self.dropped.values()))

    @property
    def summary(self) -> str:
        counts = f"{len(self.prompts):,} prompts from {len(self.prompts) + len(self.dropped):,} documents"
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.items())
        return f"{counts}; dropped: {reasons}" if reasons else counts

    @property
    def tag(self) -> str:
        """What goes before a label in a message, to name the task."""
        return f"[{self.task}] " if self.task else ""

    def __str__(self) -> str:
        return self.tag + self.checkpoint.name + ("" if self.variant == DEFAULT_VARIANT else f", {self.variant}")
