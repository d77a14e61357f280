"""Tables of text, with commas, semicolons or tabs between the cells."""

import csv
import itertools
from collections.abc import Sequence
from typing import BinaryIO

from experiments.data.utf8 import LONGEST_RECORD, TOO_LONG, Entries, lines, pieces

_DELIMITERS = ",;\t"
_MOST_LINES_TO_HEADER = 20


def same_name(column: str, field: str) -> bool:
    return column.strip().casefold() == field.strip().casefold()


def read_csv(file: BinaryIO, field: str) -> Entries:
    """The header and the delimiter are the first that make `field` a column."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    texts = (line for _, line in lines(pieces(file)))
    head = list(itertools.islice(texts, _MOST_LINES_TO_HEADER))
    if not any(map(str.strip, head)) and not any(map(str.strip, texts)):
        return
    skipped, delimiter = _find_header(head, field)
    reader = csv.reader(itertools.chain(head[skipped:], texts), delimiter=delimiter, strict=True)
    start = skipped + 1
    try:
        header = next(reader)
        if len(set(names := [name for name in header if name.strip()])) < len(names):
            raise ValueError(f"line {start}: the header names a column twice")
        start = skipped + reader.line_num + 1
        for row in reader:
            # Spreadsheets pad a table with rows of empty cells, but a line of two quotes is an empty text.
            if "".join(row).strip() or row == [""]:
                if len(row) != len(header):
                    raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
                if _is_spaced(header) and _is_spaced(row):
                    raise ValueError(
                        f"line {start}: a space follows each delimiter, as in the header, and may or may not be text. "
                        "Remove these spaces or, to keep them as text, only the header's"
                    )
                yield f"line {start}", dict(zip(header, row, strict=True))
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        cause = TOO_LONG if "field limit" in str(error) else error
        raise ValueError(f"line {start}: {cause}. Quote text that holds a delimiter, and double its quotes") from None


def _is_spaced(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])


def _find_header(head: Sequence[str], field: str) -> tuple[int, str]:
    """How many lines come before the header, and its delimiter."""
    for (index, line), delimiter in itertools.product(enumerate(head), _DELIMITERS):
        if any(same_name(name, field) for name in _filled(line, delimiter)):
            above = [len(_filled(own, delimiter)) for own in head[:index]]
            # A title is narrower than its table, or set apart from it. Other lines may be the table's own.
            if max(above, default=0) < len(_filled(line, delimiter)) or (max(above) == 1 and above[-1] == 0):
                return index, delimiter
            first = next(number for number, cells in enumerate(above, 1) if cells)
            raise ValueError(
                f"line {first} has no column {field!r}, and line {index + 1}, which has that word, may be a record. "
                "Name the right column, or delete the lines above the header"
            )
    number, line = next(((number, line) for number, line in enumerate(head, 1) if line.strip()), (1, ""))
    names = max((_filled(line, delimiter) for delimiter in _DELIMITERS), key=len)
    raise ValueError(
        f"line {number} must be a header with a column {field!r}, but it has "
        f"{', '.join(repr(name[:40]) for name in names[:20]) or 'nothing'}"
    )


def _filled(line: str, delimiter: str) -> list[str]:
    return [cell for cell in next(csv.reader([line], delimiter=delimiter), []) if cell.strip()]
