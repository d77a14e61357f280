"""Output folders that survive a kill at any moment, on a disk or behind an fsspec URL."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from analysis.runs.files import atomic, is_local, parquet_files, read_marker
from experiments.errors import ExperimentError


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_parquet(path: Path, table: pa.Table) -> None:
    with atomic(path) as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def set_aside_damaged(folder: Path) -> list[Path]:
    """Hide the Parquet files of a folder that no longer read, so that their work is done again. Return their paths."""
    damaged = []
    for part in parquet_files(folder):
        with contextlib.suppress(FileNotFoundError):  # another worker was first
            content = part.read_bytes()  # apart from parsing, since a failing disk or network is no damage
            try:
                pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read().validate(full=True)
            except (OSError, ValueError, pa.ArrowException):
                part.rename(part.with_name(f".{part.name}.damaged"))
                damaged.append(part)
    return damaged


def previous_marker(path: Path, newest_format: int) -> Any:
    """Read the JSON file that marks its folder as ours. None means that the folder is new."""
    folder = path.parent
    if folder.is_file():
        raise ExperimentError(f"{folder} is a file. Give --out a folder")
    # Listed before the marker is looked for, since another worker writes the marker before all else.
    other = next((entry for entry in folder.glob("*") if not entry.name.startswith(".")), None)
    if path.exists():
        return read_marker(path, newest_format)
    if other:
        raise ExperimentError(f"{folder} holds {other.name} but no {path.name}. Give --out a new or empty folder")
    return None


@contextlib.contextmanager
def exclusive(folder: Path, role: str = "", *, wait: bool = False) -> Iterator[None]:
    """Create `folder` and be its only writer in this `role`. The system frees the lock however the process ends.

    Storage behind a URL has no locks.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        try:
            if is_local(folder):
                held.enter_context(filelock.FileLock(folder / f".lock{role}").acquire(blocking=wait))
        except filelock.Timeout:
            advice = "Wait for it, or choose another --out"
            raise ExperimentError(f"another process is writing to {folder}. {advice}") from None
        yield
