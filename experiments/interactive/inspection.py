"""What a strategy's rules do to one next-token distribution."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from decoding import DecodingError, Strategy, Vocabulary


@dataclasses.dataclass(frozen=True)
class Inspection:
    prompt: pd.DataFrame
    """The prompt's tokens: `id` and `text`."""
    stages: list[tuple[str, pd.DataFrame]]
    """For the model and then each rule, the tokens left, likeliest first: `id, text, logit, model_prob, prob`."""

    @property
    def tokens(self) -> pd.DataFrame:
        """The last stage: what the draw chooses from."""
        return self.stages[-1][1]

    @classmethod
    def of(
        cls, prompt: list[int], strategy: Strategy, logits: Sequence[np.ndarray], vocabulary: Vocabulary
    ) -> "Inspection":
        everything = pd.DataFrame({"id": range(vocabulary.size), "text": vocabulary.texts})
        stages = []
        for label, stage in zip(["model", *(rule.label for rule in strategy.rules)], logits, strict=True):
            if not np.isfinite(stage.max()):
                raise DecodingError(f"{label} leaves no token to draw, or gives NaN or +inf")
            table = everything.assign(
                logit=stage, model_prob=softmax(logits[0].astype(float)), prob=softmax(stage.astype(float))
            )
            kept = table[stage > -np.inf].sort_values("logit", ascending=False, kind="stable", ignore_index=True)
            stages.append((label, kept))
        return cls(everything.iloc[prompt].reset_index(drop=True), stages)
