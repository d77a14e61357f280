"""Reads the files of a run folder. Nothing in one is ever run as code."""

import json
import os
import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from upath import UPath

from analysis.errors import AnalysisError
from analysis.text.csv_files import read_csv

FORMAT = 1
_FIGURE = re.compile(r"(values|heat-map-\d+|curves-.+|frontier|best-of-n|rank-frequency|token-probability)\.(pdf|png)")

Place = str | os.PathLike[str]


def as_path(place: Place) -> Path:
    """A local path, or for an fsspec URL one that acts alike. Other workers add files, so no listing is cached."""
    if not isinstance(place, str) and isinstance(place, Path | UPath):
        return place
    if "://" not in (text := os.fspath(place)):
        return Path(text)
    try:
        path = UPath(text, use_listings_cache=False)
        return Path(path.path) if path.fs and path.protocol in ("file", "local") else typing.cast(Path, path)
    except (ValueError, ImportError) as error:
        raise AnalysisError(f"cannot open {text}: {error}") from None


def is_local(path: Path) -> bool:
    return isinstance(path, Path)


def read_manifest(path: Path, newest_format: int = FORMAT) -> dict[str, Any]:
    """Read the JSON file that marks a folder as ours."""
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format"] > newest_format
    except (FileNotFoundError, NotADirectoryError):
        raise AnalysisError(f"{path.parent} is not a run folder: it has no {path.name}") from None
    except (ValueError, KeyError, TypeError):
        raise AnalysisError(f"{path} is damaged, or was not written by decodelab") from None
    if newer:
        raise AnalysisError(
            f"{path.parent} has format {manifest['format']}, and this version reads up to {newest_format}. "
            "Upgrade decodelab"
        )
    return manifest


def parts(folder: Path) -> list[Path]:
    """The finished Parquet files of a folder."""
    return sorted(folder.glob("[!._]*.parquet"))


def read_parquet(path: Path, columns: Sequence[str] | None = None, **among: Sequence[Any]) -> pa.Table:
    """Each keyword names a column, and the values that a row must have there."""
    filters = [(column, "in", list(values)) for column, values in among.items()] or None
    try:
        source, filesystem = (path.path, path.fs) if isinstance(path, UPath) else (path, None)
        options = {"filesystem": filesystem, "partitioning": None, "page_checksum_verification": True}
        return pq.read_table(source, columns=columns, filters=filters, **options)
    except (OSError, pa.ArrowInvalid) as error:
        raise AnalysisError(f"{path} is missing or damaged ({error}). Run again, which makes it anew") from None


def read_generations(folder: Path, columns: Sequence[str] | None = None, **among: Sequence[Any]) -> pd.DataFrame:
    return pa.concat_tables(read_parquet(part, columns, **among) for part in parts(folder / "generations")).to_pandas()


def read_cells(folder: Path) -> pd.DataFrame:
    """`cells.csv`. A parameter is a number where all its values are."""
    cells = read_csv(folder / "cells.csv")
    for column in cells.columns[4:]:
        given = cells[column].where(cells[column] != "")
        numbers = pd.to_numeric(given, errors="coerce")
        cells[column] = numbers if numbers.notna().equals(given.notna()) else given
    return cells


def tokenizer_file(folder: Path, model: str) -> Path:
    """The copy of a model's `tokenizer.json`, which gives the stored ids their meaning without the model."""
    return folder / "tokenizers" / f"{xxhash.xxh3_64_hexdigest(model.encode())}.json"


def remove_figures(folder: Path) -> None:
    """Remove a report's figures, and nothing else that a user has put there."""
    for path in folder.glob("*"):
        if _FIGURE.fullmatch(path.name):
            path.unlink(missing_ok=True)
