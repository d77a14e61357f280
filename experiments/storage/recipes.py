"""A cell's *recipe* is all that decides its rows, but for its label and its prompts. The manifest keeps each one's."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from analysis.keys import HUMAN, CellKey
from analysis.runs.schema import Manifest
from decoding import Search, Strategy
from decoding.catalogue import BUILTIN
from decoding.methods.of_cells import helpers_of, method_of
from decoding.rules.constraints import FromFile
from decoding.search.selection import Mbr
from experiments.digest import digest
from experiments.prompts.arm import Arm
from experiments.storage.revisions import revisions_of

Recipe = dict[str, Any]


def recipes_of(
    arms: Sequence[Arm], manifest: Manifest, rule_versions: Mapping[str, Any], judged_by: Mapping[str, Any]
) -> dict[CellKey, Recipe]:
    """The recipe of every cell of the study that `manifest` describes."""
    recipes: dict[CellKey, Recipe] = {}
    for arm in arms:
        name = arm.checkpoint.name
        model = {"model": _essence(manifest["models"][name])}
        if arm.has_humans:
            recipes[name, arm.variant, HUMAN] = model
        for cell in arm.models.cells:
            recipe = recipes[name, arm.variant, cell.label] = model | _of_strategy(cell, manifest, rule_versions)
            if arm.is_served:  # a text that it has cut off cannot be taken further
                recipe["settings"]["max_new_tokens"] = manifest["settings"]["max_new_tokens"]
            if isinstance(cell.search, Mbr) and (utility := judged_by["utilities"].get(cell.search.utility)):
                recipe["settings"]["the utility's version"] = utility
            if isinstance(search := cell.search, Search):
                asks = {"reward", "answer"} if search.name in rule_versions else set(search.needs)
                recipe |= {"reward": judged_by["reward"]} if "reward" in asks and "reward" in judged_by else {}
                recipe["settings"] |= (
                    {"grader": judged_by["grader"]} if "answer" in asks and judged_by["grader"][0] else {}
                )
    return recipes


def _of_strategy(cell: Strategy, manifest: Manifest, rule_versions: Mapping[str, Any]) -> Recipe:
    method, settings = method_of(cell), manifest["settings"]
    names = [*(piece.name for piece in cell.pieces), *([cell.search.utility] if isinstance(cell.search, Mbr) else [])]
    if isinstance(cell.search, Search) and cell.search.name in rule_versions:  # with the rules that it may name
        names += [*rule_versions[cell.search.name]["names"], *re.findall(r"\w+", cell.search.label)]
    rules = {name: rule_versions[name] for name in names if name in rule_versions}
    recipe: Recipe = {"settings": {"stop": sorted(settings["stop"])}, "rules": rules}
    recipe |= dict.fromkeys(revisions_of(cell, bool(settings["stop"])), True)
    if rules or method.is_random(cell.rules):  # a user's rule has random numbers at its disposal
        recipe["settings"]["seed"] = settings["seed"]
    if method.depends_on_cap:
        recipe["settings"]["max_new_tokens"] = settings["max_new_tokens"]
    if schemas := [digest(rule.content) for rule in cell.rules if isinstance(rule, FromFile)]:
        recipe["languages"] = schemas
    if helpers := helpers_of(cell):
        recipe["helpers"] = {name: _essence(manifest["helpers"][name]) for name in helpers}
    return recipe


def _essence(model: Mapping[str, Any]) -> dict[str, Any]:
    """Another commit or path with the same files is the same model."""
    return {key: value for key, value in model.items() if key not in ("commit", "path", "base")}


def stored_recipe(manifest: Manifest, cell: CellKey) -> Recipe:
    """The recipe of a cell that has stored rows."""
    model, variant, label = cell
    if found := manifest.get("cells", {}).get(model, {}).get(variant, {}).get(label):
        return manifest["recipes"][found]
    old = manifest.get("format_1")
    if not old or model not in old["models"]:
        return {}
    return {
        "model": old["models"][model],
        "settings": old["settings"] | {"stop": sorted(old["settings"]["stop"])},
        "helpers": old["helpers"],
        "rules": {name: {"file": file} for name, file in old["plugins"].items() if re.search(rf"\b{name}\b", label)},
    }


def record(manifest: Manifest, previous: Manifest | None, recipes: Mapping[CellKey, Recipe]) -> Manifest:
    """`manifest` with these recipes, and with those that `previous` has of all other cells."""
    earlier = previous or Manifest()
    known = dict(earlier.get("recipes", {}))
    digests = {
        (model, variant, label): found
        for model, variants in earlier.get("cells", {}).items()
        for variant, labels in variants.items()
        for label, found in labels.items()
    }
    for cell, recipe in recipes.items():
        digests[cell] = digest(recipe)
        known[digests[cell]] = recipe
    updated = manifest.copy()
    updated["recipes"] = {found: known[found] for found in digests.values()}
    updated["cells"] = {}
    for (model, variant, label), found in digests.items():
        updated["cells"].setdefault(model, {}).setdefault(variant, {})[label] = found
    if "format_1" in earlier:
        updated["format_1"] = earlier["format_1"]
    return updated


def claim_of(manifest: Manifest, recipes: Mapping[CellKey, Recipe], redone: Collection[CellKey]) -> str:
    """A digest of all that decides the rows."""
    return digest([manifest["settings"], manifest["prompts"], sorted(recipes.items()), sorted(redone)])


def differences(model: str, old: Recipe, new: Recipe, is_rewarded: bool) -> Iterator[str]:
    """Say how two recipes of a cell of `model` differ. The reward counts only if its search has asked for it."""
    if not old:
        yield "the manifest does not say how these rows were made"
        return
    yield from changed(old["model"], new["model"], f"{model}: ")
    yield from changed(old.get("settings", {}), new.get("settings", {}))
    if is_rewarded and old.get("reward") != new.get("reward"):
        before, now = (recipe.get("reward", {}).get("name") for recipe in (old, new))
        yield (
            f"the code or the settings of the reward {now} have changed"
            if before == now
            else f"reward was {before!r}, now {now!r}"
        )
    if old.get("languages", new.get("languages")) != new.get("languages"):
        yield "the schema or the grammar has changed"
    for name in (old.get("rules", {}).keys() - new.get("rules", {}).keys()) & BUILTIN.keys():
        yield f"{name} was a plug-in's, and is now the built-in one"
    for name, helper in new.get("helpers", {}).items():
        yield from changed(old.get("helpers", {}).get(name, {}), helper, f"{name}: ")
    for name, version in new.get("rules", {}).items():
        before = old["rules"].get(name, {})
        # Earlier folders know a rule by its file, and one without a file by its bytecode.
        kind = "source" if "source" in before else "code" if before.get("python") == version.get("python", "") else None
        if not before:
            yield f"{name} was the built-in one, and is now a plug-in's"
        elif kind:
            if before[kind] != version[kind]:
                yield f"the code of {name} has changed"
        elif not version["file"] or before.get("file") != version["file"]:
            yield f"{name} may have changed: it was edited or has no file, and an earlier decodelab made the rows"


def changed(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Say how the keys that both have differ."""
    return [f"{prefix}{key} was {old[key]!r}, now {new[key]!r}" for key in old if key in new and old[key] != new[key]]
