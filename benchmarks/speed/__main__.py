"""Generation side by side with transformers and CTranslate2.

Each engine runs in a process of its own, one after the other. The clock covers compilation, prefill, decoding and
detokenizing, but loading only in `study`. Tokens count up to and including a row's first end-of-sequence id.
"""

import argparse
import functools
import itertools
import math
import os
import tempfile
from pathlib import Path

from benchmarks.processes import call_apart
from benchmarks.speed.workloads import WORKLOADS, Timing, write_documents
from experiments.sources import Source, read_records

_SHAPES = {"tiny": (2, 2), "gpt2": (12, 12), "gpt2-large": (36, 20)}
_PARTS = [*WORKLOADS, "scale", "start"]
_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

apart = functools.partial(call_apart, "benchmarks.speed")


def _compare(name: str, model: str, dtype: str, source: str, with_ctranslate2: bool) -> None:
    workload = WORKLOADS[name]
    settings = workload.config(model, source, dtype)
    prompts, humans = apart("ours.prompts_of", settings)
    device, rate, flops = apart("ours.limit", model, dtype)
    if name == "study":
        timings = [apart("ours.study", settings), apart("peers.study", model, dtype, workload, prompts, humans)]
    else:
        peers = ["peers.with_transformers", *["peers.with_ctranslate2"] * (with_ctranslate2 and name != "chat")]
        timings = [apart("ours.generation", settings), *(apart(p, model, dtype, workload, prompts) for p in peers)]
    ours = timings[0].tokens / timings[0].seconds
    print(f"\n{name}: {model}, {dtype}, {device}, {os.cpu_count()} cores.")
    print(
        f"{rate / 1e9:,.0f} GFLOP/s allow {rate / flops:,.0f} tokens/s, of which we reach {ours * flops / rate:.0%}.\n"
    )
    print("| Engine | Batch | Tokens | Seconds | Of which compiling | Tokens/s | Ours is | Peak host memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", *(_row(timing, ours) for timing in timings), sep="\n", flush=True)


def _scale(model: str, dtype: str, source: str) -> None:
    """One full batch of the grid, and then ten."""
    few = WORKLOADS["grid"]._replace(new_tokens=16)
    many = few._replace(prompts=10 * few.prompts)
    small, large = (apart("ours.generation", own.config(model, source, dtype)) for own in (few, many))
    steady = (large.seconds - large.compile_seconds) / (small.seconds - small.compile_seconds)
    print(
        f"\nscale: {many.prompts} prompts take {large.seconds / small.seconds:.1f} times as long as {few.prompts} "
        f"({steady:.1f} less compilation), and {large.peak_bytes / small.peak_bytes:.2f} times the peak host memory.",
        flush=True,
    )


def _row(t: Timing, ours: float) -> str:
    compiling = "not timed" if math.isnan(t.compile_seconds) else f"{t.compile_seconds:.0f}"
    return (
        f"| {t.engine} | {t.batch_size} | {t.tokens:,} | {t.seconds:.0f} | {compiling} "
        f"| {t.tokens / t.seconds:,.0f} | {ours * t.seconds / t.tokens:.2f}x | {t.peak_bytes / 1e9:.1f} GB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    origin = parser.add_mutually_exclusive_group(required=True)
    origin.add_argument("source", nargs="?", help="WebText documents: a file or URL of JSON Lines with a field `text`")
    origin.add_argument("--random", choices=_SHAPES, help="random weights and prompts, with no network and no `chat`")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--no-ctranslate2", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.random:
            model = f"{folder}/random-{args.random}"
            texts = apart("workloads.write_random_model", Path(model), *_SHAPES[args.random])
        else:
            model = "openai-community/gpt2"
            texts = [record.text("text") for record in itertools.islice(read_records(Source(source=args.source)), 400)]
        documents = Path(folder, "documents.jsonl")
        for name in args.only:
            if name == "start":
                print("", *(f"{what}: {s:.1f} s" for what, s in apart("ours.start_up", model).items()), sep="\n")
            elif name == "scale":
                _scale(model, args.dtype, write_documents(WORKLOADS["grid"], texts, documents))
            elif not (name == "chat" and args.random):
                source = write_documents(WORKLOADS[name], texts, documents)
                _compare(name, _CHAT_MODEL if name == "chat" else model, args.dtype, source, not args.no_ctranslate2)


if __name__ == "__main__":
    main()
