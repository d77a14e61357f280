"""The parts of a finding's sentences: names of cells, and numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from analysis.runs.results import Results
from analysis.tables.layout import bounds, number

_MOST_NAMED = 4
_FACTOR = {"is_percent": False, "decimals": 2}


class Name(NamedTuple):
    """A cell in a sentence. Its strategy gives it its colour."""

    label: str
    strategy: str


Sentence = list[str | Name]


def named(results: Results, cell: Any) -> Name:
    """What its group's title says is not repeated."""
    return Name(
        results.label(cell, [key for key in results.varying if key not in results.group_keys]), cell["strategy"]
    )


def listed(names: Sequence[str | Name]) -> Sentence:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    sentence: Sentence = []
    for place, name in enumerate(names):
        sentence += [" and " if place == len(names) - 1 else ", ", name] if place else [name]
    return sentence


def shown(value: float, style: Any) -> str:
    return number(value, style) + ("%" if style["is_percent"] else "")


def with_interval(value: float, low: float, high: float, style: Any, *, is_a_gap: bool = True) -> str:
    """A gap in perplexity is a factor, and one between percentages is in points."""
    if is_a_gap and style["is_exponential"]:
        said, style = f"a factor of {number(value, _FACTOR)}", _FACTOR
    else:
        said = number(value, style) + ((" points" if is_a_gap else "%") if style["is_percent"] else "")
    return said if math.isnan(low) else f"{said} {bounds(low, high, style)}"
