"""Decodes planned batches in the pieces that suit the device. The plan, and so the stored files, stay as they are."""

import ctypes
import dataclasses
import math
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from decoding import Generation
from decoding.engine.decoder import Decoder
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from experiments.errors import ExperimentError, is_out_of_memory
from experiments.planning.batches import Block, cost, split_evenly
from experiments.progress import Advance
from experiments.prompts.prompt import Prompt

T = TypeVar("T")
# XLA's CPU backend gives sampling and small operations one thread, so two halves side by side keep more cores busy.
# Halves of fewer rows lose more than that, since each reads all the weights.
_ROWS_TO_HALVE_ON_CPU = 32


class _Piece(NamedTuple):
    own: Sequence[Prompt]
    padded: Prompts


@dataclasses.dataclass
class BatchDecoder:
    decoder: Decoder
    warn: Callable[[str], None]
    _too_large: float = math.inf
    """The fewest rows that have run out of memory."""

    def batches(self, block: Block, advance: Advance) -> Iterator[list[Generation]]:
        """Prefill a block's prompts once, and yield the rows of each of its batches. Work counts at its `cost`."""
        pieces = [self._piece(block.prompts, block.shape)]
        if (
            self.decoder.spread.is_serial
            and len(block.prompts) > 1
            and block.shape[0] * max(map(cost, block.batches)) >= _ROWS_TO_HALVE_ON_CPU
        ):
            pieces = self._halved(pieces[0])
        for copies in block.batches:
            _return_freed_memory()
            yield self._side_by_side(pieces, copies, advance)

    def _side_by_side(self, pieces: Sequence[_Piece], copies: Sequence[Copy], advance: Advance) -> list[Generation]:
        """The first piece runs on this thread, which can be interrupted. The others then end at their next report."""
        abandoned, lock = threading.Event(), threading.Lock()

        def report(tokens: int, work: int) -> None:
            if abandoned.is_set():
                raise CancelledError
            with lock:
                advance(tokens, work)

        with ThreadPoolExecutor() as pool:
            try:
                others = [pool.submit(self._decode, piece, copies, report) for piece in pieces[1:]]
                return self._decode(pieces[0], copies, report) + [row for other in others for row in other.result()]
            finally:
                abandoned.set()

    def _decode(self, piece: _Piece, copies: Sequence[Copy], advance: Advance) -> list[Generation]:
        """A piece that the device has no room for is decoded in halves."""
        size, by_prompts, counted = len(piece.padded.ids) * cost(copies), len(piece.own) > self.decoder.spread.parts, 0
        divisible = by_prompts or len(copies) > 1

        def progress(tokens: int, work: int) -> None:
            nonlocal counted
            counted += work * cost(copies[:1])
            advance(tokens, work * cost(copies[:1]))

        if size < self._too_large or not divisible:
            try:
                return self.decoder.decode(piece.padded, copies, progress)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            if not divisible:
                raise ExperimentError(
                    f"the device has no memory for even one text of {copies[0].strategy}. Lower max_new_tokens, "
                    "use dtype: bfloat16, or raise weight_shards"
                )
            self._too_large = size
            self.warn(f"A batch of {size:,} rows ran out of memory, so such batches are halved from here on.")
            advance(0, -counted)
            piece.padded.forget()
        if not by_prompts:
            return [row for half in _halves(copies) for row in self._decode(piece, half, advance)]
        rows, halves = [], self._halved(piece)
        while halves:  # so that a half's prefill is freed before the next one's
            rows += self._decode(halves.pop(0), copies, advance)
        return rows

    def _piece(self, own: Sequence[Prompt], shape: tuple[int, int]) -> _Piece:
        """Every device gets as many prompts."""
        count = shape[0] + -shape[0] % self.decoder.spread.parts
        return _Piece(own, Prompts({prompt.prompt_id: prompt.tokens for prompt in own}, (count, shape[1])))

    def _halved(self, piece: _Piece) -> list[_Piece]:
        """Both have one shape, and so one compilation."""
        count, width = piece.padded.tokens.shape
        return [self._piece(half, (-(-count // 2), width)) for half in _halves(piece.own)]


def _halves(items: Sequence[T]) -> list[Sequence[T]]:
    return split_evenly(items, -(-len(items) // 2))


def _return_freed_memory() -> None:
    """glibc keeps what each of XLA's threads has freed for that thread alone, so a run would grow with every batch."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
