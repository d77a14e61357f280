"""Refuses a config under which stored work would be stale."""

import math
import re
from collections.abc import Sequence
from typing import Any

from analysis.keys import HUMAN
from experiments.errors import ExperimentError
from experiments.planning.planner import Arm
from experiments.storage.writer import RunFolder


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
    labels = " | ".join(folder.labels())
    for name in old["helpers"].keys() & new["helpers"].keys():
        differences += _changed_model(name, old["helpers"][name], new["helpers"][name]) if repr(name) in labels else []
    for name, source in old["plugins"].items():
        if new["plugins"].get(name, source) != source and re.search(rf"\b{name}\b", labels):
            differences.append(f"plugins: the file that defines {name} has been edited")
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


def _changed_model(name: str, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Another commit with the same files is the same model."""
    return changed(old, new | {"commit": old["commit"]}, f"{name}: ")


def _changed_prompts(folder: RunFolder, arms: Sequence[Arm], limit: int | None) -> str | None:
    """Each stored row's record must give what it gave, unless it lies past `limit`."""
    for arm in arms:
        new = {prompt.prompt_id: prompt for prompt in arm.prompts}
        last = max(new) if len(new) == limit else math.inf
        humans = folder.stored_ids("tokens", **arm.key, strategy=HUMAN)
        for record, tokens in sorted(folder.stored_ids("prompt_tokens", **arm.key).items()):
            if record not in new:
                if record <= last:
                    return f"{arm}: record {record} no longer gives a prompt"
            elif tokens != new[record].tokens or humans.get(record, new[record].human) != new[record].human:
                return f"{arm}: the prompt or continuation of record {record} has changed"
    return None
