"""Replaces stored rows by those that wait in `pending/`, in one step.

The files that lose rows are first copied to `pending/` without them. One write of the manifest then makes the swap
count, and readers follow it from there. Last, the files are moved, which the next run finishes after a kill.
"""

from collections.abc import Container
from pathlib import Path

import pyarrow as pa

from analysis.keys import CellKey
from analysis.runs import schema
from analysis.runs.files import by_arm, is_local, parquet_files, read_parquet
from analysis.runs.folder import RunFolder
from experiments.digest import digest
from experiments.storage import files
from experiments.storage.inventory import stored_rows

_KEPT = "kept"  # starts the file names of the rows that are only copied


def swap(folder: RunFolder, pending: Path, redone: Container[CellKey], manifest: schema.Manifest) -> None:
    """Drop the rows of the `redone` cells, and those that `pending` has anew. `manifest` describes the result."""
    with files.exclusive(folder.path, "-swap", wait=True):
        if not (new_files := [file for file in parquet_files(pending) if not file.name.startswith(_KEPT)]):
            return  # another worker was first
        removed = []
        for arm, of_arm in by_arm(new_files).items():
            replaced = {row.key for row in stored_rows(of_arm)}
            for file in folder.files_of(*arm):
                stays = [row.key not in replaced and (*arm, row.key[0]) not in redone for row in stored_rows([file])]
                if not all(stays):
                    removed.append(file.name)
                if any(stays) and not all(stays):
                    name = f"{_KEPT}-{digest([pending.name, file.name])}.parquet"
                    files.write_parquet(pending / name, read_parquet(file).filter(pa.array(stays)))
        files.write_json(
            folder.path / schema.MANIFEST, {**manifest, "swap": {"pending": pending.name, "removed": removed}}
        )
        _move_files(folder)


def finish_interrupted(folder: RunFolder) -> None:
    if (folder.path / schema.MANIFEST).exists() and "swap" in folder.manifest():
        with files.exclusive(folder.path, "-swap", wait=True):
            _move_files(folder)


def _move_files(folder: RunFolder) -> None:
    """The old files go before the new ones come, so that even a reader of `generations/` alone never sees both."""
    manifest, generations = folder.manifest(), folder.path / schema.GENERATIONS
    if (agreed := manifest.pop("swap", None)) is None:
        return
    for name in agreed["removed"]:
        (generations / name).unlink(missing_ok=True)
    for file in parquet_files(folder.path / schema.PENDING / agreed["pending"]):
        file.rename(generations / file.name)
    # What other, abandoned replacements left was made for the files that have now changed.
    for abandoned in list((folder.path / schema.PENDING).glob("*")):
        for file in parquet_files(abandoned):
            file.unlink(missing_ok=True)
        if is_local(abandoned) and abandoned.is_dir() and not any(abandoned.iterdir()):
            abandoned.rmdir()
    files.write_json(folder.path / schema.MANIFEST, manifest)
