"""Compile decodelab's programs for an H100, in bfloat16, and hold their memory and traffic against the plan.

No GPU is needed and nothing runs, so this gives bytes and never seconds. It needs JAX's CUDA plug-in, which may lie
anywhere on PYTHONPATH. Bytes are those of one device. The traffic is what a decode step moves, over the least.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import jax

from benchmarks.h100.cases import CASES, Outcome, compile_case
from benchmarks.h100.target import MissingPlugin, posing_as

_HEADER = """\
| Case | Prompts | Planned, GB | Peak, GB | Peak over plan | Traffic | Collectives |
|---|--:|--:|--:|--:|--:|---|"""


def _row(name: str, outcome: Outcome) -> str:
    traffic = "" if outcome.traffic_ratio is None else f"{outcome.traffic_ratio:.2f}"
    collectives = ", ".join(f"{count:g} {kind}" for kind, count in outcome.collectives.items())
    return (
        f"| `{name}` | {outcome.prompts} | {outcome.planned_bytes / 1e9:.1f} | {outcome.peak_bytes / 1e9:.1f} "
        f"| {outcome.peak_bytes / outcome.planned_bytes:.2f} | {traffic} | {collectives} |"
    )


def _kernels(outcome: Outcome, count: int) -> list[str]:
    if not outcome.steps:
        return []
    largest = outcome.compiled[-1].program.traffic().most_common(count)
    return [f"    {moved / outcome.steps / 1e9:7.3f} GB {kernel[:140]}" for kernel, moved in largest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of cases in place of the table")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--layers", type=int, metavar="N", help="cut every model to N layers, which is quicker")
    parser.add_argument("--kernels", type=int, default=0, metavar="N", help="list the N kernels that move the most")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # a real GPU, if there is one, is left alone
    jax.config.update("jax_enable_compilation_cache", False)
    summaries: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            try:
                with posing_as(CASES[name].devices):
                    outcome = compile_case(CASES[name], Path(folder), args.layers)
            except MissingPlugin as error:
                parser.exit(2, f"error: {error}\n")
            if not args.json:
                if not summaries:
                    print(_HEADER)
                print(_row(name, outcome), *_kernels(outcome, args.kernels), sep="\n", flush=True)
            summaries.append({"name": name, **outcome.summary()})
    if args.json:
        print(json.dumps(summaries, indent=2))


if __name__ == "__main__":
    main()
