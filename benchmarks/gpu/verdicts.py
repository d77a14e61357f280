"""What the check's measurements come to."""

from typing import Any

import numpy as np

from benchmarks.gpu.agreement import Texts

# The most that a log-probability may differ by, in nats.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}
_MOST_PEAK_OVER_PLAN = 1.1

Check = dict[str, Any]


def against_cpu(dtype: str, texts: dict[str, Texts], on_cpu: dict[str, Texts]) -> list[Check]:
    """Also holds fused attention to the portable path, if it ran."""
    pairs = {f"{name} in {dtype}, against the CPU": (on_device, on_cpu[name]) for name, on_device in texts.items()}
    if "fused" in texts:
        pairs["fused attention, against portable"] = (texts["fused"], texts["scoring"])
    gaps = {name: float(np.abs(a.logprobs - b.logprobs).max()) for name, (a, b) in pairs.items()}
    return [_at_most(name, gap, TOLERANCES[dtype]) for name, gap in gaps.items()]


def of_repeat(first: dict[str, Any], second: dict[str, Any]) -> list[Check]:
    """The peak is that of the second process. In the first, XLA also tries kernels out on buffers of its own."""
    checks = [
        {"name": "a repeat gives the same tokens and log-probabilities", "passed": first["digest"] == second["digest"]}
    ]
    if second["peak_bytes"] is not None:  # a CPU keeps no count
        ratio = second["peak_bytes"] / second["planned_bytes"]
        checks.append(_at_most("peak memory over the plan", ratio, _MOST_PEAK_OVER_PLAN))
    return checks


def tokens_per_second(ours: dict[str, Any], peer: dict[str, Any], bandwidth: float) -> dict[str, float | None]:
    return {
        "decodelab": rate(ours),
        "decodelab, with compilation": ours["tokens"] / ours["first_seconds"],
        "transformers": rate(peer),
        "memory-bandwidth limit": ours["tokens"] * bandwidth / ours["bytes_to_read"],
    }


def rate(timing: dict[str, Any]) -> float | None:
    return timing["tokens"] / timing["seconds"] if "seconds" in timing else None


def _at_most(name: str, value: float, limit: float) -> Check:
    """JSON has no NaN, so that is recorded as null. It fails."""
    return {"name": name, "passed": value <= limit, "value": value if np.isfinite(value) else None, "limit": limit}
