"""Records how a run was made."""

import datetime
import importlib.metadata
import platform
from collections.abc import Sequence
from typing import Any

import jax

from experiments.planning.planner import Arm
from experiments.settings.config import Config
from experiments.storage.writer import digest
from lm import Checkpoint
from lm.devices import fused
from lm.model.parameters import resolve_dtype

_PACKAGES = (
    "decodelab",
    "jax",
    "jaxlib",
    "flax",
    "numpy",
    "tokenizers",
    "safetensors",
    "pyarrow",
    "scipy",
    "scikit-learn",
    "optax",
    "orbax-checkpoint",
)
_SETTINGS = {"seed", "max_new_tokens", "stop", "chat", "system", "chat_options"}


def environments(previous: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Every device and set of package versions that has worked on a folder, this one included."""
    device, earlier = jax.local_devices()[0], previous["environments"] if previous else []
    current = {
        "device": {"platform": device.platform, "kind": device.device_kind, "machine": platform.machine()},
        "attention": "fused" if fused.is_chosen() else "portable",
        "packages": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in _PACKAGES},
    }
    return earlier if current in earlier else [*earlier, current]


def started(previous: dict[str, Any] | None) -> datetime.datetime:
    """When the run began. Chat templates that write the date see this one, so that a run can resume tomorrow."""
    if previous:
        return datetime.datetime.fromisoformat(previous["started"])
    return datetime.datetime.now().astimezone().replace(microsecond=0)


def describe(config: Config, arms: Sequence[Arm], now: datetime.datetime, *, weights: bool) -> dict[str, Any]:
    """The manifest of this config. Without `weights` they are neither fetched nor fingerprinted."""
    return {
        "kind": "run",
        "started": now.isoformat(),
        "settings": config.model_dump(include=_SETTINGS),
        "data": config.data.model_dump(),
        "models": {arm.checkpoint.name: identify(arm.checkpoint, config.dtype, weights) for arm in arms},
        "helpers": {name: identify(helper, config.dtype, weights) for name, helper in arms[0].lineup.helpers.items()},
        "plugins": dict(config.loaded_plugins.fingerprints),
        "published": _published(config, arms),
        "prompts": [
            {
                **arm.key,
                "count": len(arm.prompts),
                "dropped": arm.prompt_set.dropped,
                "fingerprint": digest(arm.prompts),
            }
            for arm in arms
        ],
    }


def identify(checkpoint: Checkpoint, dtype: str, weights: bool) -> dict[str, Any]:
    return {
        "commit": checkpoint.files.commit,
        "dtype": resolve_dtype(dtype),
        "eos_ids": checkpoint.eos_ids,
        **(checkpoint.fingerprints if weights else checkpoint.description_fingerprints),
    }


def carry_over(previous: dict[str, Any] | None, new: dict[str, Any]) -> dict[str, Any]:
    """`new`, and what must still be known of rows that only earlier configs asked for."""
    kept = {key: (previous[key] if previous else {}) | new[key] for key in ("helpers", "plugins")}
    return new | kept | {"environments": environments(previous)}


def _published(config: Config, arms: Sequence[Arm]) -> dict[str, Any] | None:
    """The limit that counts is the number of prompts that the source gave."""
    settings = config.model_dump()
    settings["data"]["limit"] = min(len(arm.prompts) for arm in arms)
    labels = [cell.label for cell in config.cells]
    return config.published.describe(settings, config.loaded_plugins, labels) if config.published else None
