"""Keeps users' and models' text from acting as anything else in a terminal, a document or a spreadsheet."""

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A spreadsheet may run a cell that starts with one of these. The apostrophe is here so that reading can undo it.
_FORMULA = re.compile(r"\s*[=+\-@]|['\t\r]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|$&~#]")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # A bracket or a star would be read as an argument of the \\ before it, and the others form ligatures.
        **{character: f"{{{character}}}" for character in "[]*"},
        "-": "-{}",
        "\\": r"\textbackslash{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
    }
)


def printable(text: str) -> str:
    """With control characters spelled out, but for tabs and line feeds."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def latex(text: str) -> str:
    return re.sub(r"-\{\}(?!-)", "-", one_line(text).translate(_LATEX))


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet could take for a formula gets an apostrophe before it."""

    def guarded(value: Any) -> Any:
        return "'" * bool(_FORMULA.match(value)) + printable(value) if isinstance(value, str) else value

    cells = [list(map(guarded, row)) for row in frame.to_numpy(object)]
    return pd.DataFrame(cells, columns=list(map(guarded, frame.columns)), dtype=object).to_csv(
        index=False, lineterminator="\n"
    )


def read_csv(path: Path) -> pd.DataFrame:
    """What `to_csv` wrote, with every cell as text."""
    return pd.read_csv(io.BytesIO(path.read_bytes()), dtype=str, keep_default_na=False).map(
        lambda cell: cell.removeprefix("'")
    )
