"""JSON Lines, or one JSON array: files of both kinds go by both endings."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from experiments.data.utf8 import LONGEST_RECORD, TOO_LONG, Entries, Numbered, lines, pieces

_EXPECTED = "Expected one JSON object a line, or one array of them"


def read_json(file: BinaryIO, field: str) -> Entries:
    parts = itertools.dropwhile(lambda part: part[1].isspace(), pieces(file))
    for first in itertools.islice(parts, 1):
        read = _array if first[1].lstrip().startswith("[") else _one_a_line
        for place, value in read(itertools.chain([first], parts)):
            yield place, value if isinstance(value, dict) else {field: value}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _fault(error: Exception, line: int) -> ValueError:
    """`line` is where the record starts."""
    if isinstance(error, json.JSONDecodeError):
        return ValueError(f"line {line + error.lineno - 1}: {error.msg}. {_EXPECTED}")
    return ValueError(f"line {line}: {'it is nested too deeply' if isinstance(error, RecursionError) else error}")


def _one_a_line(parts: Numbered) -> Iterator[tuple[str, Any]]:
    for number, line in lines(parts):
        try:
            if line.strip():
                yield f"line {number}", _DECODER.decode(line.strip())
        except (ValueError, RecursionError) as error:
            raise _fault(error, number) from None


def _array(parts: Numbered) -> Iterator[tuple[str, Any]]:
    """An entry at a time, since the standard parser would read the whole array first."""
    window = _Window(parts)
    window.take("[")
    for entry in itertools.count(1):
        if entry == 1 and window.peek() == "]":
            window.take("]")
            break
        window.peek()
        yield f"line {window.line}, entry {entry}", window.value()
        if window.take(",]") == "]":
            break
    if window.peek():
        raise ValueError(f"line {window.line}: text follows the end of the array. {_EXPECTED}")


class _Window:
    """The part of a file that has been read but not yet parsed."""

    def __init__(self, parts: Numbered) -> None:
        self.line, self._text = next(parts)
        self._parts = parts

    def peek(self) -> str:
        """Skip white space, and return the next character. There is none at the end of the file."""
        while True:
            self._drop(len(self._text) - len(self._text.lstrip()))
            if self._text or not self._widen():
                return self._text[:1]

    def take(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise ValueError(f"line {self.line}: {' or '.join(map(repr, marks))} is missing. {_EXPECTED}")
        self._drop(1)
        return mark

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text)
            except json.JSONDecodeError as error:
                if len(self._text) <= LONGEST_RECORD and self._widen():
                    continue
                cut_short = error.pos >= LONGEST_RECORD or error.msg.startswith("Unterminated")
                raise _fault(
                    ValueError(TOO_LONG) if cut_short and len(self._text) > LONGEST_RECORD else error, self.line
                ) from None
            except (ValueError, RecursionError) as error:
                raise _fault(error, self.line) from None
            self._drop(end)
            return value

    def _drop(self, count: int) -> None:
        self.line, self._text = self.line + self._text.count("\n", 0, count), self._text[count:]

    def _widen(self) -> bool:
        """Double the text, so that a long entry is parsed only a few times. False at the end of the file."""
        more, size = [], 0
        for _, piece in self._parts:
            more.append(piece)
            if (size := size + len(piece)) >= len(self._text):
                break
        self._text += "".join(more)
        return bool(more)
