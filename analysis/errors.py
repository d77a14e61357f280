"""The errors that a user of `analysis` can cause."""

import difflib
from collections.abc import Iterable


class AnalysisError(ValueError):
    """A metric, a run folder or a request for a table is not usable. The message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that there is no such thing, and what there is."""
    names = list(dict.fromkeys(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"unknown {kind} {name!r}. {hint}The choices are {', '.join(names[:60]) or 'none'}"
