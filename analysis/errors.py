"""The errors that a user of `analysis` can cause."""

import difflib
from collections.abc import Iterable


class AnalysisError(ValueError):
    """A metric, a run folder or a request for a table is not usable. The message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that there is no such thing, and what there is."""
    names = list(dict.fromkeys(known))
    return f"unknown {kind} {name!r}. {nearest(name, names)}The choices are {', '.join(names[:60]) or 'none'}"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest name, if one is close."""
    matches = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {matches[0]!r}? " if matches else ""
