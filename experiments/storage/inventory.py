"""Which of an arm's stored rows can stay as they are."""

from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from analysis.keys import HUMAN, CellKey, RowKey
from analysis.runs.files import read_parquet
from analysis.runs.folder import RunFolder
from experiments.prompts.arm import Arm


class StoredRow(NamedTuple):
    key: RowKey
    plan: str
    length: int
    finish_reason: str | None


class Inventory(NamedTuple):
    usable: dict[RowKey, str]
    """Each with the plan that wrote it."""
    redone: int
    """How many rows belong to cells that are being redone."""
    too_short: int
    """How many others the config needs, and were cut off by a lower cap."""


def take_inventory(folder: RunFolder, arm: Arm, redone: Container[CellKey]) -> Inventory:
    settings, labels = arm.models.settings, {label for _, _, label in arm.cell_keys}
    human_lengths = {prompt.prompt_id: len(prompt.human or ()) for prompt in arm.prompts}

    def is_too_short(row: StoredRow) -> bool:
        label, prompt_id, sample = row.key
        if label not in labels or prompt_id not in human_lengths or sample >= settings.samples:
            return False
        if label == HUMAN:
            return row.length < human_lengths[prompt_id]
        return row.finish_reason == "length" and row.length < settings.max_new_tokens

    usable, discarded, too_short = {}, 0, 0
    for row in stored_rows(folder.files_of(**arm.key)):
        if (arm.checkpoint.name, arm.variant, row.key[0]) in redone:
            discarded += 1
        elif is_too_short(row):
            too_short += 1
        else:
            usable[row.key] = row.plan
    return Inventory(usable, discarded, too_short)


def stored_rows(files: Iterable[Path]) -> Iterator[StoredRow]:
    """A run's file holds rows of one model and variant, and its name starts with their plan's."""
    for file in files:
        rows = read_parquet(file, ["strategy", "prompt_id", "sample", "tokens", "finish_reason"])
        keys = zip(*(rows[column].to_pylist() for column in ("strategy", "prompt_id", "sample")), strict=True)
        lengths, plan = pc.list_value_length(rows["tokens"]).to_pylist(), file.name.partition("-")[0]
        for key, length, reason in zip(keys, lengths, rows["finish_reason"].to_pylist(), strict=True):
            yield StoredRow(key, plan, length, reason)
