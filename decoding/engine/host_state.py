"""What the host knows of a batch in progress. Stop strings are applied here."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from decoding.batching.batch import fault_error
from decoding.engine.generation import Copy, FinishReason, Generation
from decoding.engine.prompts import Prompts
from decoding.engine.scan import SegmentResult
from decoding.rules.history import fewest_tokens
from decoding.strategies.rule import Draw

Stop = Callable[[NDArray[np.int32], NDArray[np.int32], int, int], int | None]
"""Takes a prompt's ids, a continuation's, how many of those it has passed before, and how many cannot end it.

Returns how many to keep if the continuation must stop, else None.
"""


class HostState:
    def __init__(
        self, prompts: Prompts, copies: Sequence[Copy], max_new_tokens: int, eos_ids: Sequence[int], stop: Stop | None
    ) -> None:
        self._prompts, self._copies = prompts, copies
        self._max_new_tokens, self._eos_ids, self._stop = max_new_tokens, eos_ids, stop
        self.count = np.zeros((len(prompts.ids), len(copies)), np.int32)
        self._tokens = np.zeros((*self.count.shape, max_new_tokens), np.int32)
        self._steps = np.zeros_like(self.count)
        self.stopped = np.zeros(self.count.shape, bool)
        self.step, self.active = 0, ~self.stopped & (prompts.ids >= 0)[:, None]

    def update(self, on_device: SegmentResult, trace: Draw) -> None:
        """Take in what some steps brought. `trace` stays on the device, and may be further on than they are."""
        result, self._trace = jax.device_get(on_device), trace
        grown = (result.length > self.count) & ~self.stopped  # [prompts, copies]
        before, self.count = self.count, np.where(grown, result.length, self.count)
        self._steps += result.steps
        if self._stop:
            self._apply_stop(self._stop, grown, before, result.last_tokens)
        if (failed := (result.fault > 0) & ~self.stopped).any():
            row, column = np.argwhere(failed)[0]
            raise fault_error(self._copies[column].strategy, self._prompts.ids[row], result.fault[row, column])
        self.step, self.active = int(result.step), result.active & ~self.stopped

    @property
    def drawn(self) -> int:
        """How many tokens are final."""
        return int(self.count.sum())

    @property
    def settled(self) -> int:
        """Work behind us, in tokens. A batch moves at the pace of its slowest row."""
        most = self._max_new_tokens
        slowest = max(self.step, self.count[self.active].min(initial=most))
        return int((self._prompts.ids >= 0).sum() * len(self._copies) * min(most, slowest))

    def generations(self) -> list[Generation]:
        """Each row as far as it is final, by prompt and then copy."""
        trace = jax.tree.map(np.array, self._trace)
        places = (place for place in np.ndindex(self.count.shape) if self._prompts.ids[place[0]] >= 0)
        return [self._row(trace, *place) for place in places]

    def _apply_stop(
        self, stop: Stop, grown: NDArray[np.bool_], before: NDArray[np.int32], last_tokens: NDArray[np.int32]
    ) -> None:
        self.stopped = self.stopped.copy()  # the device may still be reading the one that it was given
        for row, column in np.argwhere(grown):
            seen, count = before[row, column], self.count[row, column]
            tokens = self._tokens[row, column, :count]
            if count - seen <= last_tokens.shape[-1]:
                tokens[seen:] = last_tokens[row, column, seen - count :]
            else:  # a beam's text becomes final all at once
                tokens[:] = np.array(self._trace.token)[row, column, :count]
            prompt = self._prompts.tokens[row, : self._prompts.lengths[row]]
            shown = tokens[:-1] if tokens[-1] in self._eos_ids else tokens
            if (kept := stop(prompt, shown, seen, fewest_tokens(self._copies[column].strategy.rules))) is not None:
                self.count[row, column], self.stopped[row, column] = kept, True

    def _row(self, whole: Draw, row: int, column: int) -> Generation:
        trace = jax.tree.map(lambda x: x[row, column, : self.count[row, column]], whole)
        reason: FinishReason | None
        if self.active[row, column]:
            reason = None
        elif self.stopped[row, column]:
            reason = "stop"
        else:
            reason = "eos" if trace.token[-1] in self._eos_ids else "length"
        return Generation.of(
            int(self._prompts.ids[row]), self._copies[column], reason, trace, int(self._steps[row, column])
        )
