"""Readers for files of records. They never retype or trim text, and their errors name the line."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow.parquet as pq

Entries = Iterator[tuple[str, dict[str, Any]]]
"""Pairs of a place in the file and the fields found there."""

_LONGEST_CSV_CELL = 2**30  # the csv module's own limit is 131,072 characters, less than some documents


def same_name(column: str, field: str) -> bool:
    return column.strip().casefold() == field.strip().casefold()


def _read_json(file: BinaryIO, field: str) -> Entries:
    """JSON Lines or one JSON array: files of both kinds go by both endings."""
    lines = ((n, line) for n, line in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1) if line.strip())
    for position, (number, line) in enumerate(lines):
        if position == 0 and line.lstrip().startswith("["):
            numbers, rest = zip((number, line), *lines, strict=True)
            for index, value in enumerate(_parse_json("".join(rest), numbers), 1):
                yield _as_entry(f"entry {index}", value, field)
        else:
            yield _as_entry(f"line {number}", _parse_json(line, (number,)), field)


def _parse_json(text: str, line_numbers: tuple[int, ...]) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError(f"an object on or after line {line_numbers[0]} has a key twice")
        return fields

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        line = line_numbers[min(error.lineno, len(line_numbers)) - 1]
        raise ValueError(f"line {line}: {error.msg}. Expected one JSON object a line, or one array of them") from None


def _as_entry(place: str, value: Any, field: str) -> tuple[str, dict[str, Any]]:
    return place, value if isinstance(value, dict) else {field: value}


def _read_csv(file: BinaryIO, field: str) -> Entries:
    """The first line is the header. The delimiter is the one of , ; and tab that makes `field` a column."""
    csv.field_size_limit(_LONGEST_CSV_CELL)
    head, lines = itertools.tee(io.TextIOWrapper(file, "utf-8-sig", newline=""))
    first = next((line for line in head if line.strip(",;\t\r\n ")), "")
    del head
    fitting = (d for d in ",;\t" if any(same_name(name, field) for name in next(csv.reader([first], delimiter=d), [])))
    reader = csv.reader(lines, delimiter=next(fitting, ","), strict=True)
    # Spreadsheets pad a table with rows of empty cells, but a line of two quotes is an empty text.
    rows = (row for row in reader if "".join(row).strip() or row == [""])
    try:
        header = next(rows, [])
        if header and sum(same_name(name, field) for name in header) != 1:
            raise ValueError(
                f"line {reader.line_num} must be a header with one column {field!r}, but it has "
                f"{', '.join(repr(name[:40]) for name in header[:20])}"
            )
        for row in rows:
            if len(row) != len(header):
                raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
            yield f"line {reader.line_num}", dict(zip(header, row, strict=True))
    except csv.Error as error:
        raise ValueError(
            f"line {reader.line_num}: {error}. Quote text that holds a delimiter, and double its quotes"
        ) from None


def _read_text(file: BinaryIO, field: str) -> Entries:
    """Each line that is not blank is a record."""
    for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1):
        if line.strip():
            yield f"line {number}", {field: line.removesuffix("\n")}


def _read_parquet(file: BinaryIO, field: str) -> Entries:
    rows = (row for batch in pq.ParquetFile(file).iter_batches(batch_size=256) for row in batch.to_pylist())
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


READERS: dict[str, Callable[[BinaryIO, str], Entries]] = {
    "jsonl": _read_json,
    "json": _read_json,
    "csv": _read_csv,
    "text": _read_text,
    "parquet": _read_parquet,
}
SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".parquet": "parquet",
}
