"""Which prompts of several runs are the same. A prompt is known by its id where it has one, and else by its text.

Each folder numbers its prompts for itself, so those numbers say nothing between folders.
"""

import collections
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from analysis.keys import ARM, CELL
from analysis.runs import schema
from analysis.runs.files import read_parquet
from analysis.runs.folder import RunFolder

Signs = dict[Hashable, int]
"""What prompts may be recognised by, each with the prompt's number."""


def digest_of(values: Iterable[Any]) -> str:
    return xxhash.xxh3_64_hexdigest(repr(list(values)).encode())


def common_numbers(folders: Sequence[RunFolder]) -> list[dict[int, int]]:
    """For each folder, its prompts' numbers in a count that all share. The first folder keeps its own."""
    numberings: list[dict[int, int]] = []
    known: list[dict[str, Signs]] = []
    fresh = itertools.count(-1, -1)
    for folder in folders:
        prompts = folder.prompts()
        signs, numbers = _signs(folder.manifest(), prompts), dict[int, int]()
        for earlier, of_earlier in zip(known, numberings, strict=True):
            numbers = {own: of_earlier[other] for own, other in _matches(signs, earlier).items()} | numbers
        own_numbers = sorted(set(prompts["prompt_id"]))
        numberings.append({n: numbers[n] if n in numbers else next(fresh) if known else n for n in own_numbers})
        known.append(signs)
    return numberings


def prompts_of_cells(folder: RunFolder) -> dict[Any, list[int]]:
    """The numbers of each cell's prompts, in order. There are none while a run is not finished."""
    if not folder.is_finished:
        return {}
    rows = read_parquet(folder.path / schema.TEXT_METRICS, [*CELL, "prompt_id"]).to_pandas()
    return {cell: sorted(set(numbers.tolist())) for cell, numbers in rows.groupby(CELL)["prompt_id"]}


def renumbered(estimates: pd.DataFrame, folder: RunFolder, numbers: dict[int, int]) -> pd.DataFrame:
    """The estimates as if the folder had given its prompts these numbers."""
    if all(own == common for own, common in numbers.items()):
        return estimates
    cells, rows = prompts_of_cells(folder), estimates.to_dict("records")
    texts = folder.prompts().set_index([*ARM, "prompt_id"])["prompt"].to_dict()
    for row in rows:
        own = cells.get(tuple(row[key] for key in CELL), [])
        if digest_of(own) != row["prompt_ids"]:  # as of ratings, which may cover only some
            row["prompt_ids"] = digest_of([row["prompt_ids"], numbers])
            continue
        order = np.argsort([numbers[number] for number in own])
        row["prompt_ids"] = digest_of(numbers[own[place]] for place in order)
        if (np.diff(order) < 0).any():
            row["prompt_texts"] = digest_of(texts[row["model"], row["variant"], own[place]] for place in order)
            row["left_out"] = None if row["left_out"] is None else row["left_out"][order]
    return pd.DataFrame(rows, estimates.index)


def _signs(manifest: schema.Manifest, prompts: pd.DataFrame) -> dict[str, Signs]:
    """A kind of sign is left out if the folder has none of it."""
    firsts = prompts.drop_duplicates("prompt_id").sort_values("prompt_id")
    named = firsts.dropna(subset="given_id")
    are_numbers = named["given_id"].str.fullmatch(r"\d+(\.0+)?").all()
    texts: Signs = {}
    for _, arm in prompts[prompts["prompt"].fillna("") != ""].sort_values("prompt_id").groupby(ARM):
        seen: collections.Counter[str] = collections.Counter()
        for text, number in zip(arm["prompt"], arm["prompt_id"].tolist(), strict=True):
            texts[text, seen[text]] = number
            seen[text] += 1
    numbers = firsts["prompt_id"].tolist()
    is_run, is_numbered_by_text = manifest["kind"] == "run", manifest["kind"] != "run" and named.empty and texts
    data = manifest.get("data", {})
    source = str([data.get(key) for key in ("source", "name", "split")])
    signs: dict[str, Signs] = {
        "id": dict(zip(named["prompt_id" if are_numbers else "given_id"], named["prompt_id"].tolist(), strict=True)),
        "text": texts,
        # Other wordings of one dataset have the same source, or at least the same answers.
        "record": {(source, number): number for number in numbers if is_run},
        "answer": {(n, str(x)): n for n, x in zip(numbers, firsts["answer"], strict=True) if is_run and x is not None},
        "position": dict(zip(numbers, numbers, strict=True)) if are_numbers and not is_numbered_by_text else {},
    }
    if firsts["answer"].astype(str).nunique() < 2:
        del signs["answer"]
    return {kind: found for kind, found in signs.items() if found}


def _matches(own: dict[str, Signs], other: dict[str, Signs]) -> dict[int, int]:
    """By the surest kind of sign that both have and that most prompts of one share."""
    for kind in (kind for kind in own if kind in other):
        if kind == "position" and "record" in own.keys() & other.keys():
            break
        found = {own[kind][sign]: other[kind][sign] for sign in own[kind].keys() & other[kind].keys()}
        fewest = min(len(set(side[kind].values())) for side in (own, other))
        if kind in ("id", "position") or len(found) >= (1 if kind == "answer" else 0.5) * fewest:
            return found
    return {}
