"""Records how a run was made, and refuses a config under which its stored rows would be stale."""

import datetime
import importlib.metadata
import platform
import re
from collections.abc import Sequence
from typing import Any

import jax

from experiments.config import Config
from experiments.errors import ExperimentError
from experiments.store import RunFolder, digest
from experiments.study import Arm
from lm import Checkpoint
from lm.parameters import resolve_dtype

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


def refuse_stale(folder: RunFolder, new: dict[str, Any], arms: Sequence[Arm]) -> None:
    """Raise if the folder's rows are not what the manifest `new` would make."""
    if not (folder.parts() and (old := folder.manifest())):
        return
    differences = changed(old["settings"], new["settings"])
    for name, model in old["models"].items():
        if name in new["models"]:
            differences += _changed_model(name, model, new["models"][name])
        else:
            differences.append(f"model: {name} is no longer listed. To add a model, list both")
    labels = " | ".join(
        {label for arm in old["prompts"] for label, _, _ in folder.stored(arm["model"], arm["variant"])}
    )
    for name in old["helpers"].keys() & new["helpers"].keys():
        differences += _changed_model(name, old["helpers"][name], new["helpers"][name]) if repr(name) in labels else []
    for name, source in old["plugins"].items():
        if new["plugins"].get(name, source) != source and re.search(rf"\b{name}\b", labels):
            differences.append(f"plugins: the file that defines {name} has been edited")
    if not differences and (prompts := _changed_prompts(folder, arms, new["data"]["limit"])):
        differences = [prompts, *changed(old["data"], new["data"] | {"limit": old["data"]["limit"]}, "data.")]
    refuse(f"the rows in {folder.path}", differences)


def carry_over(previous: dict[str, Any] | None, new: dict[str, Any]) -> dict[str, Any]:
    """`new`, and what must still be known of rows that only earlier configs asked for."""
    kept = {key: (previous[key] if previous else {}) | new[key] for key in ("helpers", "plugins")}
    prompts = {
        (arm["model"], arm["variant"]): arm for arm in [*(previous["prompts"] if previous else []), *new["prompts"]]
    }
    return new | kept | {"prompts": list(prompts.values()), "environments": environments(previous)}


def changed(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    """Say how the keys that both have differ."""
    return [f"{prefix}{key} was {old[key]!r}, now {new[key]!r}" for key in old if key in new and old[key] != new[key]]


def refuse(stored: str, differences: Sequence[str]) -> None:
    if differences:
        lines = "".join(f"  {difference}\n" for difference in differences)
        raise ExperimentError(f"{stored} were made differently:\n{lines}Undo that, or choose another --out")


def _published(config: Config, arms: Sequence[Arm]) -> dict[str, Any] | None:
    """The limit that counts is the number of prompts that the source gave."""
    settings = config.model_dump()
    settings["data"]["limit"] = min(len(arm.prompts) for arm in arms)
    labels = [cell.label for cell in config.cells]
    return config.published.describe(settings, config.loaded_plugins, labels) if config.published else None


def _changed_model(name: str, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Another commit with the same files is the same model."""
    return changed(old, new | {"commit": old["commit"]}, f"{name}: ")


def _changed_prompts(folder: RunFolder, arms: Sequence[Arm], limit: int | None) -> str | None:
    """Stored and new prompts must agree as far as both go, and only `limit` may end the new ones early."""
    for arm in arms:
        stored = folder.prompts(**arm.key)
        for old, new in zip(stored, arm.prompts, strict=False):
            if old != new:
                return f"{arm}: the prompt or continuation of record {min(old.prompt_id, new.prompt_id)} has changed"
        if len(stored) > len(arm.prompts) != limit:
            return f"{arm}: record {stored[len(arm.prompts)].prompt_id} no longer gives a prompt"
    return None
