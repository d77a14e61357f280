"""A UTF-8 file as numbered lines, none of which can fill the memory."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

Entries = Iterator[tuple[str, dict[str, Any]]]
"""Pairs of a place in the file and the fields found there."""
Numbered = Iterator[tuple[int, str]]

LONGEST_RECORD = 10_000_000
TOO_LONG = f"a record may have at most {LONGEST_RECORD:,} characters"
_PIECE = 2**16


def pieces(file: BinaryIO) -> Numbered:
    """Each line with its own ending, and a long one in several pieces of the same number."""
    text, number = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline=""), 1
    while piece := text.readline(_PIECE):
        try:
            piece.encode()
        except UnicodeEncodeError as error:
            near = piece[max(0, error.start - 20) : error.start + 20].encode(errors="surrogateescape")
            raise ValueError(f"line {number} is not UTF-8 text, near {near!r}. Save the file as UTF-8") from None
        yield number, piece
        number += piece.endswith(("\n", "\r"))


def lines(parts: Numbered) -> Numbered:
    line = ""
    for number, piece in parts:
        if len(line := line + piece) > LONGEST_RECORD:
            raise ValueError(f"line {number}: {TOO_LONG}")
        if piece.endswith(("\n", "\r")):
            yield number, line
            line = ""
    if line:
        yield number, line
