"""Shows streams, inspections and lists on standard output. A model's text is never read as markup or control codes."""

import inspect
import math
import re
from collections.abc import Iterable

from rich.bar import Bar
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from analysis.catalogue import METRICS
from analysis.plain_text import printable
from decoding.catalogue import BUILTIN
from experiments.config_files import BUNDLED
from experiments.inspection import Inspection
from experiments.plugins import Plugins
from experiments.streaming import Fragment
from experiments.training.config import BUNDLED as BUNDLED_TRAINING

# From Okabe and Ito's colour-blind-safe palette, each for probabilities from the number before it.
_COLOURS = [(0.5, "#56B4E9"), (0.1, "#009E73"), (0.01, "#E69F00"), (0.0, "#D55E00")]


def print_stream(fragments: Iterable[Fragment], *, colour: bool) -> None:
    """In a pipe and without `colour`, exactly the text and a newline."""
    console = _console(force_terminal=colour or None)
    for fragment in fragments:
        text = printable(fragment) if console.is_terminal else fragment
        if colour:
            style = next(style for least, style in _COLOURS if math.exp(fragment.logprob) >= least)
            console.print(Text(text, style), end="", soft_wrap=True)
        else:
            print(text, end="", flush=True)
    print()


def print_inspection(inspection: Inspection, top: int) -> None:
    console = _console()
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


def print_lists(kinds: Iterable[str], plugins: Plugins) -> None:
    pieces = [*BUILTIN.values(), *plugins.rules.values()]
    configs = [("run", BUNDLED), ("train", BUNDLED_TRAINING)]
    lists = {
        "strategies": [("sample", "Draw from the model's own distribution.")]
        + [(p.usage(), _summary(p)) for p in pieces],
        "metrics": [
            (name, metric.summary or _summary(getattr(metric.compute, "func", metric.compute)))
            for name, metric in (METRICS | plugins.metrics).items()
        ],
        "configs": [
            (f"{command} {path.stem}", " ".join(re.findall(r"^# (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)))
            for command, folder in configs
            for path in sorted(folder.glob("*.yaml"))
        ],
    }
    console = _console()
    for kind in kinds:
        table = Table(Column(kind.capitalize(), max_width=40, overflow="fold"), "", box=None, pad_edge=False)
        for entry in lists[kind]:
            table.add_row(*map(Text, entry))
        console.print(table, "")


def _summary(documented: object) -> str:
    return (inspect.cleandoc(documented.__doc__ or "")).partition("\n")[0]


def _console(force_terminal: bool | None = None) -> Console:
    return Console(force_terminal=force_terminal, markup=False, emoji=False, highlight=False)
