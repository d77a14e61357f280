"""Records how a run was made, and refuses a config under which its stored rows would be stale."""

import importlib.metadata
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from experiments.config import Config
from experiments.errors import ExperimentError
from experiments.store import RunFolder, digest
from experiments.study import Arm

_PACKAGES = ("decodelab", "jax", "jaxlib", "flax", "numpy", "tokenizers", "safetensors", "pyarrow")
_SETTINGS = ("seed", "max_new_tokens", "stop")
_DECIDE_THE_ROWS = ("weights", "config", "tokenizer", "eos_ids", "dtype")


def environment() -> dict[str, Any]:
    device = jax.devices()[0]
    return {
        "device": {"platform": device.platform, "kind": device.device_kind, "machine": platform.machine()},
        "packages": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in _PACKAGES},
    }


def describe(config: Config, arms: Sequence[Arm], previous: dict[str, Any] | None, *, weights: bool) -> dict[str, Any]:
    """The manifest of this config. Without `weights` they are neither fetched nor fingerprinted."""
    environments, current = (previous or {}).get("environments", []), environment()
    return {
        "settings": {key: getattr(config, key) for key in _SETTINGS},
        "data": config.data.model_dump(),
        "models": {
            arm.model: {
                "commit": arm.checkpoint.commit,
                "dtype": "float32",
                "eos_ids": arm.checkpoint.eos_ids,
                "config": arm.checkpoint.config_fingerprint,
                "tokenizer": arm.checkpoint.tokenizer.fingerprint,
                **({"weights": arm.checkpoint.weights.fingerprint()} if weights else {}),
            }
            for arm in arms
        },
        "prompts": [
            {
                **arm.key,
                "count": len(arm.prompts),
                "dropped": arm.prompt_set.dropped,
                "fingerprint": digest(arm.prompts),
            }
            for arm in arms
        ],
        "environments": environments if current in environments else [*environments, current],
    }


def refuse_stale(folder: RunFolder, old: dict[str, Any], new: dict[str, Any], arms: Sequence[Arm]) -> None:
    """Raise if rows made under the manifest `old` are not what `new` would make."""
    differences = list(_changed(old["settings"], new["settings"], _SETTINGS))
    for name, model in old["models"].items():
        if name in new["models"]:
            differences += _changed(model, new["models"][name], _DECIDE_THE_ROWS, f"{name}: ")
        else:
            differences.append(f"model: {name} is no longer listed. To add a model, list both")
    if not differences and (changed := _changed_prompts(folder, arms, new["data"]["limit"])):
        differences = [
            changed,
            *_changed(old["data"], new["data"], [k for k in old["data"] if k != "limit"], "data."),
        ]
    if differences:
        lines = "".join(f"  {difference}\n" for difference in differences)
        raise ExperimentError(
            f"the rows in {folder.path} were made differently:\n{lines}Undo that, or choose another --out"
        )


def _changed(old: dict[str, Any], new: dict[str, Any], keys: Sequence[str], prefix: str = "") -> Iterator[str]:
    return (f"{prefix}{key} was {old[key]!r}, now {new[key]!r}" for key in keys if key in new and old[key] != new[key])


def _changed_prompts(folder: RunFolder, arms: Sequence[Arm], limit: int | None) -> str | None:
    """Stored and new prompts must agree as far as both go, and only `limit` may end the new ones early."""
    for arm in arms:
        stored = folder.prompts(**arm.key)
        for old, new in zip(stored, arm.prompts, strict=False):
            if old != new:
                return f"data: the prompt or continuation of record {min(old.prompt_id, new.prompt_id)} has changed"
        if len(stored) > len(arm.prompts) != limit:
            return f"data: record {stored[len(arm.prompts)].prompt_id} no longer gives a prompt"
    return None
