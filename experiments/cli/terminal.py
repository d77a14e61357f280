"""Shows streams and inspections on standard output. A model's text is never read as markup or control codes."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.bar import Bar
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from analysis.text.plain_text import printable
from experiments.interactive.streaming import Fragment

if TYPE_CHECKING:
    from experiments.interactive.inspection import Inspection

# From Okabe and Ito's colour-blind-safe palette, each for probabilities from the number before it.
_COLOURS = [(0.5, "#56B4E9"), (0.1, "#009E73"), (0.01, "#E69F00"), (0.0, "#D55E00")]


def print_stream(fragments: Iterable[Fragment], *, colour: bool) -> None:
    """In a pipe and without `colour`, exactly the text and a newline."""
    console = stdout(force_terminal=colour or None)
    for fragment in fragments:
        text = printable(fragment) if console.is_terminal else fragment
        if colour:
            style = next(style for least, style in _COLOURS if math.exp(fragment.logprob) >= least)
            console.print(Text(text, style), end="", soft_wrap=True)
        else:
            print(text, end="", flush=True)
    print()


def print_inspection(inspection: "Inspection", top: int) -> None:
    console = stdout()
    console.print(f"Prompt, {len(inspection.prompt)} tokens:", style="bold")
    console.print("  ".join(f"{row.text!r}={row.id}" for row in inspection.prompt.itertuples()))
    for label, tokens in inspection.stages:
        console.print(
            f"\n{label}: {len(tokens):,} tokens, with {tokens.model_prob.sum():.1%} of the model's mass", style="bold"
        )
        numbers = (Column(name, justify="right") for name in ("id", "logit", "probability"))
        table = Table(Column("token", overflow="fold", min_width=16), *numbers, "", box=None)
        for row in tokens.head(top).to_dict("records"):
            cells = repr(row["text"]), str(row["id"]), f"{row['logit']:.2f}", f"{row['prob']:.4f}"
            table.add_row(*map(Text, cells), Bar(1, 0, row["prob"], width=32, color="cyan"))
        console.print(table)


def stdout(force_terminal: bool | None = None) -> Console:
    return Console(force_terminal=force_terminal, markup=False, emoji=False, highlight=False)
