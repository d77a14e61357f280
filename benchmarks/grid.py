"""The grid workload, side by side with `transformers.generate`.

GPT-2 in float32 continues 32 prompts of 40 tokens by 128 new ones, under temperature 0.7, 0.9, 1.0 by top-p 0.8,
0.9, 0.95. Each engine runs in a process of its own, one after the other. The clock covers prefill, decoding and
detokenizing, but not loading the weights. Tokens count up to and including a row's first end-of-sequence id.
"""

import argparse
import datetime
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

TEMPERATURES, TOP_PS = [0.7, 0.9, 1.0], [0.8, 0.9, 0.95]
PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 32, 40, 128
# One call of transformers.generate has one temperature and one top-p, so its batch is at most a cell's prompts.
PEER_BATCH_SIZES = (8, 16, 32)


class Timing(NamedTuple):
    engine: str
    batch_size: int
    tokens: int
    seconds: float
    compile_seconds: float
    peak_bytes: int

    @property
    def rate(self) -> float:
        return self.tokens / self.seconds


def time_decodelab(model_name: str, source: str) -> tuple[Timing, list[list[int]]]:
    """Time the path that `decodelab run` takes, from a cold start. Also return the prompts."""
    import jax

    from experiments.config import Config, Data
    from experiments.rows import RowMaker
    from experiments.store import RunFolder
    from experiments.study import plan_work, prepare_arms

    config = Config(
        model=[model_name],
        data=Data(source=source, prompt_tokens=PROMPT_TOKENS, limit=PROMPTS),
        strategies=[f"temperature({TEMPERATURES}) | top_p({TOP_PS})"],
        max_new_tokens=NEW_TOKENS,
        dtype="float32",
    )
    (arm,) = prepare_arms(config, datetime.datetime.now())
    if len(arm.prompts) < PROMPTS:
        raise SystemExit(f"the workload needs {PROMPTS} prompts, and {source} gives {arm.prompt_set}")
    with tempfile.TemporaryDirectory() as empty:
        work = plan_work(config, arm, RunFolder(Path(empty)))
    maker = RowMaker(arm.lineup, arm.lineup.decoder(lambda checkpoint: checkpoint.load(config.dtype)), "default")

    spans: list[tuple[float, float]] = []

    def on_span(event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(on_span)
    start = time.perf_counter()
    batches = [rows for block in work.blocks for rows in maker.batches(block)]
    seconds = time.perf_counter() - start
    tokens = sum(len(row["tokens"]) for rows in batches for row in rows)
    timing = Timing(f"decodelab, jax {jax.__version__}", len(batches[0]), tokens, seconds, _covered(spans), _peak())
    return timing, [prompt.tokens for prompt in arm.prompts]


def time_transformers(model_name: str, prompts: list[list[int]]) -> Timing:
    """Find the peer's best batch size on one batch of each, then time the whole grid at that size."""
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    model = transformers.AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    eos = tokenizer.eos_token_id

    def timed(batches: list[list[list[int]]], cells: list[tuple[float, float]]) -> tuple[int, float]:
        tokens, start = 0, time.perf_counter()
        for batch, (temperature, top_p) in itertools.product(batches, cells):
            ids = torch.tensor(batch, device=model.device)
            law = {"do_sample": True, "temperature": temperature, "top_p": top_p, "top_k": 0}
            output = model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS, pad_token_id=eos, **law
            )
            rows = output[:, ids.shape[1] :].tolist()
            tokenizer.batch_decode(rows)
            tokens += sum(row.index(eos) + 1 if eos in row else len(row) for row in rows)
        return tokens, time.perf_counter() - start

    model.generate(torch.tensor(prompts[:1], device=model.device), max_new_tokens=2, pad_token_id=eos)  # warm-up
    rates = {}
    for size in PEER_BATCH_SIZES:
        tokens, seconds = timed([prompts[:size]], [(0.9, 0.9)])
        rates[size] = tokens / seconds
        print(f"transformers at batch size {size}: {rates[size]:.0f} tokens/s", file=sys.stderr)
    best = max(rates, key=rates.__getitem__)
    batches = [prompts[first : first + best] for first in range(0, len(prompts), best)]
    tokens, seconds = timed(batches, list(itertools.product(TEMPERATURES, TOP_PS)))
    return Timing(f"transformers {transformers.__version__}", best, tokens, seconds, 0.0, _peak())


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union of time spans. Tracing nests, so they overlap."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _apart(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="WebText documents: a file or URL of JSON Lines with a field `text`")
    parser.add_argument("--model", default="openai-community/gpt2")
    args = parser.parse_args()
    ours, prompts = _apart(time_decodelab, args.model, args.source)
    print(ours, file=sys.stderr)
    peer = _apart(time_transformers, args.model, prompts)
    print(f"{args.model}, float32, {os.cpu_count()} cores\n")
    print("| Engine | Batch | Tokens | Seconds | Of which compiling | Tokens/s | Ratio | Peak host memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for t in (ours, peer):
        print(
            f"| {t.engine} | {t.batch_size} | {t.tokens:,} | {t.seconds:.0f} | {t.compile_seconds:.0f} "
            f"| {t.rate:.0f} | {t.rate / peer.rate:.2f}x | {t.peak_bytes / 1e9:.1f} GB |"
        )


if __name__ == "__main__":
    main()
