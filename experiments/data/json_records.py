"""JSON Lines, or one JSON array. Files of both kinds go by both endings, so the first character decides."""

import itertools
import json
from typing import Any, BinaryIO

from experiments.data.utf8 import Entries, numbered_lines


def read_json(file: BinaryIO, field: str) -> Entries:
    """JSON Lines are read as far as they are asked for, and an array is read whole."""
    lines = itertools.dropwhile(lambda line: line[1].isspace(), numbered_lines(file))
    if (first := next(lines, None)) is None:
        return
    start, opening = first
    if opening.lstrip().startswith("["):
        array = _parse(opening + "".join(line for _, line in lines), start)
        values = ((f"entry {number}", value) for number, value in enumerate(array, 1))
    else:
        filled = ((number, line.strip()) for number, line in itertools.chain([first], lines) if not line.isspace())
        values = ((f"line {number}", _parse(line, number)) for number, line in filled)
    for place, value in values:
        yield place, value if isinstance(value, dict) else {field: value}


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"line {line}: {error.msg}. Expected one JSON object a line, or one array of them") from None
    except RecursionError:
        raise ValueError(f"the JSON that starts in line {first_line} is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"in the JSON that starts in line {first_line}, {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key in fields if keys.count(key) > 1)
        raise ValueError(f"an object has a key twice: {repeated[:40]!r}")
    return fields
