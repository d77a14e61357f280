"""Check decodelab on this machine's GPU and measure it, with random weights and no network, in under 20 minutes.

The result is one JSON file. The exit status is 1 if a check fails or a part cannot finish, and the file says which.
Without a GPU the same parts run on a tiny model.
"""

import argparse
import importlib.util
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.gpu import verdicts
from benchmarks.gpu.sizes import SIZES, Size, size_for
from benchmarks.processes import call_apart

# In seconds. A part that hangs leaves time for the others.
_MOST_IN_ALL = 1180
_MOST_FOR_A_PART = 420


class Parts:
    """Runs each part in a process of its own, so that it has the whole device, and one that fails ends no other."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _MOST_IN_ALL
        self.seconds: dict[str, float] = {}
        self.errors: dict[str, str] = {}

    def run(self, title: str, function: str, *arguments: Any) -> Any:
        """None if it fails."""
        start = time.monotonic()
        allowed = min(_MOST_FOR_A_PART, self._deadline - start)
        if allowed <= 0:
            self.errors[title] = "no time was left for it"
            return None
        print(f"{title} ...", file=sys.stderr, flush=True)
        try:
            return call_apart("benchmarks.gpu", function, *arguments, seconds=allowed)
        except Exception as error:
            is_late = time.monotonic() - start >= allowed
            self.errors[title] = f"it took over {allowed:.0f} s" if is_late else str(error.__cause__ or repr(error))
            return None
        finally:
            self.seconds[title] = round(time.monotonic() - start, 1)


def measure(size_name: str | None, folder: Path) -> dict[str, Any]:
    parts = Parts()
    report: dict[str, Any] = {"hardware": (hardware := parts.run("hardware", "ours.hardware")), "checks": []}
    if hardware:
        size = SIZES[size_name or size_for(hardware["platform"], hardware["memory_bytes"])]
        checks, figures = _grid(parts, size, folder, hardware)
        report |= {"size": size._asdict(), "checks": [*checks, *_agreement(parts, size, folder)], **figures}
        report |= _unequal(parts, size, folder, hardware, report.get("tokens_per_second", {}))
    passed = not parts.errors and all(check["passed"] for check in report["checks"])
    return {"passed": passed, **report, "errors": parts.errors, "seconds": parts.seconds}


def _grid(parts: Parts, size: Size, folder: Path, hardware: dict[str, Any]) -> tuple[list[verdicts.Check], dict]:
    """The repeat is what a resumed run is: a new process that finds the compilations kept."""
    if (first := parts.run("grid", "ours.grid", size, folder)) is None:
        return [], {}
    second = parts.run("grid again", "ours.grid", size, folder)
    peer = {"skipped": "torch or transformers is not installed"}
    if all(map(importlib.util.find_spec, ("torch", "transformers"))):
        peer = parts.run("grid in transformers", "peer.grid", size, hardware["platform"]) or {}
    figures = {
        "tokens_per_second": verdicts.tokens_per_second(first, peer, hardware["bytes_per_second"]),
        "grid": {"first": first, "again": second, "transformers": peer},
    }
    return verdicts.of_repeat(first, second) if second else [], figures


def _unequal(parts: Parts, size: Size, folder: Path, hardware: dict[str, Any], rates: dict[str, Any]) -> dict[str, Any]:
    """Rows that end at unlike lengths, beside vLLM."""
    ours, peer = parts.run("unequal lengths", "ours.unequal_grid", size, folder), {"skipped": "it needs vLLM and a GPU"}
    if importlib.util.find_spec("vllm") and hardware["platform"] == "gpu":
        peer = parts.run("unequal lengths in vLLM", "with_vllm.unequal_grid", size, folder) or {}
    timings = {"decodelab": ours or {}, "vLLM": peer}
    own_rates = {f"{name}, unequal lengths": verdicts.rate(timing) for name, timing in timings.items()}
    return {"unequal": timings, "tokens_per_second": rates | own_rates}


def _agreement(parts: Parts, size: Size, folder: Path) -> list[verdicts.Check]:
    checks = []
    for dtype in ("bfloat16", "float32"):
        texts = parts.run(f"log-probabilities in {dtype}", f"agreement.in_{dtype}", size, folder)
        if on_cpu := texts and parts.run(f"those of {dtype} on the CPU", "agreement.on_cpu", size, folder, texts):
            checks += verdicts.against_cpu(dtype, texts, on_cpu)
    return checks


def _print_summary(report: dict[str, Any]) -> None:
    if hardware := report["hardware"]:
        print(f"{hardware['devices']} x {hardware['device']}, JAX {hardware['jax']}, {report['size']['model']}")
    for check in report["checks"]:
        figure = f": {check['value']:.3g}, at most {check['limit']:g}" if check.get("value") is not None else ""
        print(f"{'ok' if check['passed'] else 'FAILED':6} {check['name']}{figure}")
    for title, error in report["errors"].items():
        print(f"FAILED {title}: {error}")
    for engine, rate in report.get("tokens_per_second", {}).items():
        print(f"{engine}: {'not run' if rate is None else f'{rate:,.0f} tokens/s'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="a file that does not exist yet")
    parser.add_argument("--size", choices=SIZES, help="Qwen3-8B, Qwen3-0.6B or a toy; by default the largest that fits")
    args = parser.parse_args()
    if args.out.exists() or not args.out.parent.is_dir():
        parser.error(f"--out must be a new file in a folder that exists, and {args.out} is not")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/xla"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        report = measure(args.size, Path(folder))
    _print_summary(report)
    args.out.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    print(f"Wrote {args.out}")
    sys.exit(0 if report["passed"] else 1)


if __name__ == "__main__":
    main()
