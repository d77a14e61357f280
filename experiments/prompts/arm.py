"""An arm of a study: one model with one variant of the prompts. Every strategy runs on every arm."""

import dataclasses

from analysis.keys import HUMAN, CellKey
from experiments.data.records import Record
from experiments.models.model_set import ModelSet
from experiments.prompts.prompt import Prompt
from experiments.settings.variants import DEFAULT_VARIANT
from lm import Checkpoint


@dataclasses.dataclass(frozen=True)
class Arm:
    models: ModelSet
    variant: str
    prompts: list[Prompt]
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)
    """How many documents gave no prompt, by reason."""
    answers: dict[int, str] = dataclasses.field(default_factory=dict)
    """By prompt id, where the task has answers."""
    records: list[Record] = dataclasses.field(default_factory=list)
    """One for each prompt, where a user's metric may want to read them."""

    @property
    def checkpoint(self) -> Checkpoint:
        return self.models.checkpoint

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
    def summary(self) -> str:
        counts = f"{len(self.prompts):,} prompts from {len(self.prompts) + sum(self.dropped.values()):,} documents"
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
        return f"{counts}; dropped: {reasons}" if reasons else counts

    def __str__(self) -> str:
        return self.checkpoint.name if self.variant == DEFAULT_VARIANT else f"{self.checkpoint.name}, {self.variant}"
