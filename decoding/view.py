"""The host's copy of a batch in progress, with stops applied."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from decoding.batch import FAULTS, State
from decoding.errors import DecodingError
from decoding.generation import Copy, FinishReason, Generation
from decoding.prompts import Prompts

Stop = Callable[[list[int], list[int]], int | None]
"""Given a prompt's ids and a continuation's, how many of the latter to keep if it must stop, else None."""


class View:
    def __init__(
        self, prompts: Prompts, copies: Sequence[Copy], max_new_tokens: int, eos_ids: Sequence[int], stop: Stop | None
    ) -> None:
        self._prompts, self._copies = prompts, copies
        self._max_new_tokens, self._eos_ids, self._stop = max_new_tokens, eos_ids, stop
        self.count = np.zeros((len(prompts.ids), len(copies)), np.int32)
        self._stopped = np.zeros(self.count.shape, bool)
        self.step, self.active = 0, ~self._stopped & (prompts.ids >= 0)[:, None]

    def update(self, state: State) -> bool:
        """Take in the loop's state. Return whether a stop has ended rows that the loop thinks active."""
        host = jax.tree.map(np.array, state._replace(caches=(), memory=None))
        self.step, self._trace = int(host.step), host.trace
        grown = (host.length > self.count) & ~self._stopped
        self.count = np.where(grown, host.length, self.count)
        if stop := self._stop:
            for row, column in np.argwhere(grown):
                prompt = self._prompts.tokens[row, : self._prompts.lengths[row]].tolist()
                tokens = self._trace.token[row, column, : self.count[row, column]].tolist()
                if (kept := stop(prompt, tokens[:-1] if tokens[-1] in self._eos_ids else tokens)) is not None:
                    self.count[row, column], self._stopped[row, column] = kept, True
        for row, column in np.argwhere((host.fault > 0) & ~self._stopped)[:1]:
            raise DecodingError(
                f"{self._copies[column].strategy} cannot draw a token "
                f"for prompt {self._prompts.ids[row]}: {FAULTS[host.fault[row, column]]}"
            )
        self.active = host.active & ~self._stopped
        return bool((self.active != host.active).any())

    @property
    def settled(self) -> int:
        """Work behind us, in tokens. A batch moves at the pace of its slowest row."""
        most = self._max_new_tokens
        slowest = max(self.step, self.count[self.active].min(initial=most))
        return int((self._prompts.ids >= 0).sum() * len(self._copies) * min(most, slowest))

    def generations(self) -> list[Generation]:
        """Each row as far as it is final, by prompt and then copy."""
        return [self._row(row, column) for row, column in np.ndindex(self.count.shape) if self._prompts.ids[row] >= 0]

    def _row(self, row: int, column: int) -> Generation:
        trace = jax.tree.map(lambda x: x[row, column, : self.count[row, column]], self._trace)
        reason: FinishReason | None = None
        if not self.active[row, column]:
            reason = "stop" if self._stopped[row, column] else "eos" if trace.token[-1] in self._eos_ids else "length"
        return Generation.of(int(self._prompts.ids[row]), self._copies[column], reason, trace)
