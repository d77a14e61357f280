"""Tables of text, with commas, semicolons or tabs between the cells.

The delimiter is the one under which the header has the wanted column. `csv.Sniffer` counts characters instead, and
prose, which is full of commas and quotes, misleads it.

Tab-separated files are of two kinds. Spreadsheets and pandas quote cells as in CSV. Scripts and corpora join them as
they are, so that a quote is text.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from experiments.data.records import same_name
from experiments.data.utf8 import LONGEST_TEXT, TOO_LONG, Entries, numbered_lines

_DELIMITERS = ",;\t"
_MOST_LINES_TO_HEADER = 20
_LINES_THAT_SHOW_QUOTING = 500
_TOTAL = re.compile(r"(?i)\s*(grand )?(totals?|sum|average):?\s*")
_AMOUNT = re.compile(r"\s*-?[\d.,]+\s*")
_QUOTING = "Quote text that holds a delimiter, and double its quotes"


def read_csv(file: BinaryIO, field: str, is_tsv: bool = False) -> Entries:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_TEXT))
    lines = (line for _, line in numbered_lines(file))
    head = list(itertools.islice(lines, _MOST_LINES_TO_HEADER))
    if not any(map(str.strip, head)) and not any(map(str.strip, lines)):
        return
    skipped, delimiter = _find_header(head, field, _DELIMITERS[::-1] if is_tsv else _DELIMITERS)
    table = itertools.chain(head[skipped:], lines)
    if is_tsv and delimiter == "\t":
        rows = _tab_separated_rows(table, skipped + 1, head[skipped].count("\t"))
    else:
        is_spaced = _has_spaced_delimiters(head[skipped:], delimiter)
        rows = _numbered_rows(table, delimiter, skipped + 1, is_spaced)

    number, header = next(rows)
    names = [name for name in header if name.strip()]
    if len(set(names)) < len(names):
        raise ValueError(f"line {number}: the header names a column twice")
    for number, row in rows:
        # Spreadsheets pad a table with rows of empty cells, but a line of two quotes is an empty text.
        if not "".join(row).strip() and row != [""]:
            continue
        if len(row) != len(header):
            raise ValueError(f"line {number}: {len(row)} cells under a header of {len(header)}. {_QUOTING}")
        if _is_spaced(header) and _is_spaced(row):
            raise ValueError(
                f"line {number}: a space follows each delimiter, as in the header, and may or may not be text. "
                "Remove these spaces or, to keep them as text, only the header's"
            )
        if _is_a_total(row):
            raise ValueError(f"line {number} looks like a spreadsheet's {row[0]!r}, and not like a record. Delete it")
        yield f"line {number}", dict(zip(header, row, strict=True))


def _numbered_rows(
    lines: Iterable[str], delimiter: str, first: int, is_spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of the line where it starts. `first` is that of the first line."""
    reader, start = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=is_spaced), first
    try:
        for row in reader:
            yield start, row
            start = first + reader.line_num
    except csv.Error as error:
        cause = TOO_LONG if "field limit" in str(error) else error
        raise ValueError(f"line {start}: {cause}. {_QUOTING}") from None


def _tab_separated_rows(lines: Iterator[str], first: int, tabs: int) -> Iterator[tuple[int, list[str]]]:
    """The two kinds differ only from the first cell that opens with a quote. The lines from there show which it is."""
    for number, line in enumerate(lines, first):
        if line.startswith('"') or '\t"' in line:
            ahead = [line, *itertools.islice(lines, _LINES_THAT_SHOW_QUOTING - 1)]
            if not _quotes_are_text(ahead, number, tabs):
                yield from _numbered_rows(itertools.chain(ahead, lines), "\t", number)
            else:
                yield from enumerate(map(_split_at_tabs, itertools.chain(ahead, lines)), number)
            return
        yield number, _split_at_tabs(line)


def _split_at_tabs(line: str) -> list[str]:
    return line.rstrip("\r\n").split("\t") if line.strip("\r\n") else []


def _quotes_are_text(lines: Sequence[str], first: int, tabs: int) -> bool:
    """They are if each line is a whole row and they cannot be quoting. If both readings work, it raises."""
    if any(line.count("\t") != tabs for line in lines if line.strip()):
        return False
    reader = csv.reader(lines, delimiter="\t", strict=True)
    try:
        cells = [(reader.line_num, cell) for row in reader for cell in row]
    except csv.Error as error:  # a quoted cell may go on beyond these lines
        return "end of data" not in str(error) or len(lines) < _LINES_THAT_SHOW_QUOTING or tabs > 0
    has_doubled_quotes = any('"' in cell and cell.replace('"', '""') in "".join(lines) for _, cell in cells)
    if not has_doubled_quotes and (fused := next(((end, cell) for end, cell in cells if "\n" in cell), None)):
        last = first + fused[0] - 1
        start = last - fused[1].count("\n")
        raise ValueError(
            f"lines {start} to {last} may be one row with a quoted cell, or rows whose quotes are text. "
            "If they are one, set the format to csv. If not, save the texts as JSON Lines or from a spreadsheet"
        )
    return False


def _is_spaced(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])


def _has_spaced_delimiters(head: Sequence[str], delimiter: str) -> bool:
    """Whether one space follows each delimiter. Before the only other cell, that may be the first of its text."""
    header, *rows = (_filled_cells(line, delimiter) for line in head if line.strip())
    spaced = next(filter(_is_spaced, rows), None)
    if not (spaced and _is_spaced(header)) or any(f"{delimiter}  " in line for line in head):
        return False
    return len(header) > 2 or spaced[1].startswith(' "') or bool(_AMOUNT.fullmatch(spaced[1]))


def _is_a_total(row: Sequence[str]) -> bool:
    if not _TOTAL.fullmatch(row[0]):
        return False
    filled = [cell for cell in row[1:] if cell.strip()]
    return bool(filled) and all(map(_AMOUNT.fullmatch, filled))


def _find_header(head: Sequence[str], field: str, delimiters: str) -> tuple[int, str]:
    """How many lines come before the first that has the column `field`, and its delimiter."""
    for (index, line), delimiter in itertools.product(enumerate(head), delimiters):
        header = _filled_cells(line, delimiter)
        if any(same_name(name, field) for name in header):
            _refuse_records_above([len(_filled_cells(above, delimiter)) for above in head[:index]], len(header), field)
            return index, delimiter
    number, line = next(((number, line) for number, line in enumerate(head, 1) if line.strip()), (1, ""))
    names = max((_filled_cells(line, delimiter) for delimiter in _DELIMITERS), key=len)
    raise ValueError(
        f"line {number} must be a header with a column {field!r}, but it has "
        f"{', '.join(repr(name[:40]) for name in names[:20]) or 'nothing'}"
    )


def _refuse_records_above(widths: Sequence[int], header_width: int, field: str) -> None:
    """A title is narrower than its table, or is one cell with a blank line after it. Other lines may be records."""
    widest = max(widths, default=0)
    if widest < header_width or (widest == 1 and widths[-1] == 0):
        return
    first = next(number for number, width in enumerate(widths, 1) if width)
    raise ValueError(
        f"line {first} has no column {field!r}, and line {len(widths) + 1}, which has that word, may be a record. "
        "Name the right column, or delete the lines above the header"
    )


def _filled_cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell for cell in next(csv.reader([line], delimiter=delimiter), []) if cell.strip()]
    except csv.Error:  # a cell of that length is no column's name
        return []
