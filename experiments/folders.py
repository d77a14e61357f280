"""Output folders that survive a kill at any moment."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from analysis.run_folder import read_manifest
from experiments.errors import ExperimentError


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a path to write to, which then replaces `path` whole. Parquet readers skip names with a leading dot."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_parquet(path: Path, table: pa.Table) -> None:
    with atomic(path) as partial:
        pq.write_table(table, partial, compression="zstd", write_page_checksum=True)


def read_marker(path: Path, newest_format: int) -> dict[str, Any] | None:
    """Read the JSON file that marks its folder as ours. None means that the folder is new."""
    folder = path.parent
    if folder.exists() and not folder.is_dir():
        raise ExperimentError(f"{folder} is a file. Give --out a folder")
    if not path.exists():
        if other := next((entry for entry in folder.glob("*") if not entry.name.startswith(".")), None):
            raise ExperimentError(f"{folder} holds {other.name} but no {path.name}. Give --out a new or empty folder")
        return None
    return read_manifest(path, newest_format)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and be its only writer. The system frees the lock when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise ExperimentError(f"another process is writing to {folder}. Wait for it, or choose another --out") from None
    with held:
        yield
