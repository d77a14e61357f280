"""Refuses a config under which stored work would be stale."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from analysis.keys import HUMAN
from analysis.runs.folder import RunFolder
from analysis.runs.schema import Manifest
from experiments.errors import ExperimentError
from experiments.prompts.arm import Arm


def refuse_stale(folder: RunFolder, new: Manifest, arms: Sequence[Arm]) -> None:
    """Raise if the folder's rows are not what the manifest `new` would make."""
    if not folder.generation_files():
        return
    old, labels = folder.manifest(), " | ".join(set(folder.generations(["strategy"])["strategy"]))
    differences = [
        *changed(old["settings"], new["settings"]),
        *_changed_models(old, new, labels),
        *_edited_plugins(old, new, labels),
    ]
    if not differences and (prompts := _changed_prompts(folder, arms, new["data"]["limit"])):
        differences = [prompts, *changed(old["data"], new["data"] | {"limit": old["data"]["limit"]}, "data.")]
    refuse(f"the rows in {folder.path}", differences)


def changed(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    """Say how the keys that both have differ."""
    return [f"{prefix}{key} was {old[key]!r}, now {new[key]!r}" for key in old if key in new and old[key] != new[key]]


def refuse(stored: str, differences: Sequence[str]) -> None:
    if differences:
        lines = "".join(f"  {difference}\n" for difference in differences)
        raise ExperimentError(f"{stored} were made differently:\n{lines}Undo that, or choose another --out")


def _changed_models(old: Manifest, new: Manifest, labels: str) -> Iterator[str]:
    """An amateur or draft model counts only if one of the stored strategies' `labels` names it."""
    for name, model in old["models"].items():
        if name in new["models"]:
            yield from _changed_model(name, model, new["models"][name])
        else:
            yield f"model: {name} is no longer listed. To add a model, list both"
    for name, helper in old["helpers"].items():
        if name in new["helpers"] and repr(name) in labels:
            yield from _changed_model(name, helper, new["helpers"][name])


def _edited_plugins(old: Manifest, new: Manifest, labels: str) -> Iterator[str]:
    for name, fingerprint in old["plugins"].items():
        if new["plugins"].get(name, fingerprint) != fingerprint and re.search(rf"\b{name}\b", labels):
            yield f"plugins: the file that defines {name} has been edited"


def _changed_model(name: str, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Another commit with the same files is the same model."""
    return changed(old, new | {"commit": old["commit"]}, f"{name}: ")


def _changed_prompts(folder: RunFolder, arms: Sequence[Arm], limit: int | None) -> str | None:
    """Each stored row's record must give what it gave, unless it lies past `limit`."""
    for arm in arms:
        new = {prompt.prompt_id: prompt for prompt in arm.prompts}
        last = max(new) if len(new) == limit else math.inf
        humans = _stored_ids(folder, "tokens", **arm.key, strategy=HUMAN)
        for record, tokens in sorted(_stored_ids(folder, "prompt_tokens", **arm.key).items()):
            if record not in new:
                if record <= last:
                    return f"{arm}: record {record} no longer gives a prompt"
            elif tokens != new[record].tokens or humans.get(record, new[record].human) != new[record].human:
                return f"{arm}: the prompt or continuation of record {record} has changed"
    return None


def _stored_ids(folder: RunFolder, column: str, **values: str) -> dict[int, list[int]]:
    """By prompt id, the token ids in `column` of a stored row that has these values."""
    rows = folder.generations(["prompt_id", column], **{key: [value] for key, value in values.items()})
    return {int(prompt_id): ids.tolist() for prompt_id, ids in rows.drop_duplicates("prompt_id").to_numpy()}
