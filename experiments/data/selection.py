"""The records of a study in the order in which they are taken, each with its id and its lines of references."""

import heapq
import itertools
import math
from collections.abc import Iterator

import xxhash

from experiments.data.records import Record
from experiments.data.sources import read_lines, read_records
from experiments.errors import ExperimentError
from experiments.settings.source import Data

Numbered = tuple[int, Record]
"""A record and its position in the source."""


def numbered_records(data: Data) -> Iterator[Numbered]:
    """Without `shuffle` and files of references, the source is read only as far as it is asked for."""
    if data.shuffle is None:
        return enumerate(_with_references(data))
    return _shuffled(data, data.shuffle)


def _shuffled(data: Data, seed: int) -> Iterator[Numbered]:
    """A record's turn depends on the seed and its position alone, so a higher limit only adds records.

    One pass over the source keeps the next few in memory. Another is made only if too many of those gave no prompt.
    """

    def turn(numbered: Numbered) -> int:
        return xxhash.xxh3_128_intdigest(str(numbered[0]).encode(), seed)

    taken, count = -1, 4 * (data.offset + data.limit) + 100 if data.limit else math.inf
    while True:
        waiting = (numbered for numbered in enumerate(_with_references(data)) if turn(numbered) > taken)
        first = sorted(waiting, key=turn) if count == math.inf else heapq.nsmallest(int(count), waiting, key=turn)
        yield from first
        if len(first) < count:
            return
        taken, count = turn(first[-1]), 4 * count


def _with_references(data: Data) -> Iterator[Record]:
    """Line n of each file goes with record n. In a source of plain text, that is line n, also after blank lines."""
    if not data.reference_files:
        return read_records(data)
    is_text = data.file_format == "text"
    records = list(read_lines(data) if is_text else read_records(data))
    if is_text:
        records = records[: filled_length([record.text(data.field) for record in records])]
    files = []
    for file in data.reference_files:
        lines = [line.text("text") for line in read_lines(Data(source=file, format="text"))]
        if not filled_length(lines) <= len(records) <= len(lines):
            raise ExperimentError(
                f"the references in {file} have {filled_length(lines):,} lines, "
                f"and {data.source} has {len(records):,} {'lines' if is_text else 'records'}"
            )
        files.append(lines)
    paired = (record._replace(references=tuple(lines)) for record, *lines in zip(records, *files, strict=False))
    return (record for record in paired if not is_text or record.text(data.field).strip())


def filled_length(lines: list[str]) -> int:
    """How many lines there are before the blank ones at the end."""
    return len(lines) - len(list(itertools.takewhile(lambda line: not line.strip(), reversed(lines))))
