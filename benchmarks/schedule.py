"""Drive the real scheduler through four studies with no model, and price each call by an H100's data sheet.

The seconds are modelled. They count padding, free pages and evictions. They leave out compilation, kernel launches,
the host, and bytes that XLA moves needlessly. The scheduler's own seconds are measured.
"""

import argparse
import json
import math
import time
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from decoding.batching.batch import rows_in_a_tile
from decoding.engine.plan import STEPS
from decoding.paging.scheduler import Branch, Call, Limits, Scheduler, Sequence, Stream
from decoding.paging.shapes import Shape, Shapes
from decoding.paging.sizing import page_size_for, pools_for
from decoding.paging.view import View
from experiments.planning.memory import MOST_ROWS_ON_AN_ACCELERATOR

BYTES_A_SECOND, FLOPS = 3.35e12, 990e12
_PASSES_OVER_LOGITS = 20  # an estimate for the rules and the draw
_VARIANCE_FROM_THE_PROMPT = 0.6  # its share, in the logarithm of a reply's length


class Model(NamedTuple):
    """In bfloat16."""

    weights: int
    """Those in matrix products."""
    slot_bytes: int
    """One token's keys and values."""
    pair_flops: int
    """Of one query with one key and value."""
    vocabulary: int
    pool_bytes: float
    """About a tenth less than `batch_size: auto` leaves for the pool."""

    def reading(self, tokens: int, pairs: int) -> float:
        return max(2 * self.weights / BYTES_A_SECOND, (2 * self.weights * tokens + pairs * self.pair_flops) / FLOPS)

    def step(self, sequences: int, slots: float, pairs: int) -> float:
        attention = max(slots * self.slot_bytes / BYTES_A_SECOND, pairs * self.pair_flops / FLOPS)
        return self.reading(sequences, 0) + attention

    def draws(self, rows: int) -> float:
        return rows * _PASSES_OVER_LOGITS * 4 * self.vocabulary / BYTES_A_SECOND


GPT2_LARGE = Model(36 * 12 * 1280**2 + 50_257 * 1280, 36 * 2 * 1280 * 2, 4 * 36 * 1280, 50_257, 45e9)
QWEN3_8B = Model(
    36 * 4096 * (6144 + 4096 + 3 * 12_288) + 151_936 * 4096, 36 * 2 * 1024 * 2, 4 * 36 * 4096, 151_936, 34e9
)


class Study(NamedTuple):
    """Lengths are log-normal, each given by its median and the deviation of its logarithm."""

    model: Model
    prompts: int
    opening: int
    """Tokens that all prompts share, before their own."""
    prompt: tuple[int, float]
    rows: int
    """Of each prompt."""
    reply: tuple[int, float]
    cap: int

    def streams(self) -> Iterator[Stream]:
        """A row is its number and its length. Rows part at their first token, which is the dearest case."""
        random = np.random.default_rng(0)
        own = np.round(self.prompt[0] * np.exp(self.prompt[1] * random.normal(size=self.prompts))).clip(4, 1000)
        deviations = math.sqrt(_VARIANCE_FROM_THE_PROMPT) * random.normal(size=(self.prompts, 1))
        deviations = deviations + math.sqrt(1 - _VARIANCE_FROM_THE_PROMPT) * random.normal(
            size=(self.prompts, self.rows)
        )
        replies = np.round(self.reply[0] * np.exp(self.reply[1] * deviations)).clip(1, self.cap).astype(int)
        for number, (length, lengths) in enumerate(zip(own.astype(int), replies.tolist(), strict=True)):
            tokens = array("i", [0] * self.opening + [number + 1] * length)
            yield Stream(list(enumerate(lengths)), [Sequence(tokens, len(tokens), self.cap)])


STUDIES = {
    "holtzman": Study(GPT2_LARGE, 5000, 0, (40, 0), 10, (200, 0), 200),
    "gsm8k": Study(QWEN3_8B, 1319, 800, (60, 0.35), 32, (200, 0.6), 1024),
    "chat": Study(QWEN3_8B, 805, 0, (35, 0.9), 12, (400, 0.8), 2048),
    "reasoning": Study(QWEN3_8B, 500, 0, (100, 0.5), 32, (3000, 0.9), 32_768),
}


def drive(study: Study) -> dict[str, Any]:
    model, streams, limits = study.model, list(study.streams()), Limits(MOST_ROWS_ON_AN_ACCELERATOR, ahead=STEPS)
    lengths = [stream.sequences[0].prompt_length for stream in streams]
    page_size = page_size_for(study.cap, min(lengths))
    pools = pools_for(streams, limits, page_size, {None: page_size * model.slot_bytes}, int(model.pool_bytes))
    scheduler = Scheduler(pools, streams, limits)
    shapes = Shapes(scheduler, max(lengths) + study.cap - 1, is_cpu=False)
    seconds = own_seconds = 0.0
    calls = tokens = size = 0
    while True:
        start = time.perf_counter()
        if not (call := scheduler.next_call()):
            break
        shape, _ = shapes.of_step(call)
        passes = [view for _, view in shapes.passes(call, shape)]
        own_seconds += time.perf_counter() - start

        outcomes, drawn = zip(*map(_outcome, call.streams), strict=True)
        alive = (np.concatenate(drawn)[:, None] > np.arange(STEPS)).sum(axis=0)
        seconds += _price(model, page_size, call, shape, passes, alive)
        if size != shape.pages[0]:
            seconds += (size + shape.pages[0]) * page_size * model.slot_bytes / BYTES_A_SECOND
        calls, tokens, size = calls + 1, tokens + int(alive.sum()), shape.pages[0]

        start = time.perf_counter()
        scheduler.settle(outcomes)
        own_seconds += time.perf_counter() - start
    return {
        "seconds": seconds,
        "live_rows": tokens / (calls * STEPS),
        "programs": len(set(shapes.made)),
        "scheduler_seconds": own_seconds,
        "tokens": tokens,
        "evictions": scheduler.evictions,
    }


def _outcome(stream: Stream) -> tuple[list[Branch], list[int]]:
    """As in a compiled call, the stream follows its first row that goes on, and the others wait after one token."""
    (sequence,) = stream.sequences
    done, branches, drawn = len(sequence.tokens) - sequence.prompt_length, [], list[int]()
    for number, length in stream.rows:
        drawn.append(1 if max(drawn, default=1) > 1 else min(STEPS, length - done))
        if done + drawn[-1] < length:
            branches.append(Branch([(number, length)], [(sequence, [number] * drawn[-1])]))
    return branches, drawn


def _price(model: Model, page_size: int, call: Call, shape: Shape, passes: list[View], alive: np.ndarray) -> float:
    """`alive` is the rows that draw in each step."""
    seconds = 2 * (len(call.moves[0]) + len(call.copies[0])) * page_size * model.slot_bytes / BYTES_A_SECOND
    for view in passes:
        (walk,) = view.table().walks
        pairs = int(walk.strides.sum()) * walk.readers[0].size * walk.span.size * page_size
        seconds += model.reading(len(view.positions), pairs)
    (pages,), (visits,), tile = shape.pages, shape.visits, rows_in_a_tile(shape.sequences)
    seconds += STEPS * model.step(
        shape.sequences, (pages + visits) * page_size, int(np.dot((pages, visits), shape.readers)) * page_size
    )
    return seconds + model.draws(int((-(-alive // tile)).sum()) * tile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of studies in place of the table")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES), metavar="STUDY")
    args = parser.parse_args()
    results = [{"name": name, **drive(STUDIES[name])} for name in args.only]
    if args.json:
        print(json.dumps(results, indent=2))
        return
    print("| Study | Modelled seconds | Live rows | Programs | The scheduler's seconds |\n|---|--:|--:|--:|--:|")
    for row in results:
        print("| `{name}` | {seconds:,.0f} | {live_rows:,.0f} | {programs} | {scheduler_seconds:,.1f} |".format(**row))


if __name__ == "__main__":
    main()
