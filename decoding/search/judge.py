"""What a search may learn of its texts from outside the model. The right answer is not among it."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from decoding.batching.rows import Copy
from decoding.search.continuation import Continuation

Answer = tuple[Hashable, tuple[int, int]]
"""What equivalent answers share, and the characters of the text that spell this one."""


@dataclasses.dataclass(frozen=True)
class Judge:
    """Each function first takes a prompt's id."""

    reward: Callable[[int, Copy, Sequence[Continuation]], ArrayLike] | None = None
    """NaN is no value."""
    answer: Callable[[int, Continuation], Answer | None] | None = None
    prompt: Callable[[int], str] | None = None
    utilities: Mapping[str, Callable[[int, Copy, Sequence[Continuation]], ArrayLike]] = dataclasses.field(
        default_factory=dict
    )
    """Metrics for `mbr`, by how it names them. Each gives a row for each text, with its value against each."""

    @classmethod
    def of(
        cls, reward: Callable[[Continuation], float | None] | None, answer: Callable[[Continuation], Hashable] | None
    ) -> "Judge":
        """From functions of one text. An answer stands where the text last spells it, or else in all of it."""

        def rewards(prompt_id: int, copy: Copy, texts: Sequence[Continuation]) -> ArrayLike:
            return np.array(list(map(reward, texts)), float)  # type: ignore[arg-type]

        def placed(prompt_id: int, text: Continuation) -> Answer | None:
            if (value := answer(text)) is None:  # type: ignore[misc]
                return None
            spelled = text.text if text._frame.vocabulary.has_text else ""
            start = spelled.rfind(str(value))
            return value, (0, len(spelled)) if start < 0 else (start, start + len(str(value)))

        return cls(reward and rewards, answer and placed)
