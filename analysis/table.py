"""A run's metrics as a table for the terminal."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from analysis.metrics import METRICS, Metric
from analysis.texts import CELL, HUMAN


def print_table(metrics: pd.DataFrame) -> None:
    """Print the content of `metrics.csv`, one row a cell and one column a metric, and then its notes."""
    table, console = _table(metrics), Console(markup=False, emoji=False, highlight=False)
    # Wider than the terminal if need be: a label or a number is never cut short.
    console.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table)
    for line in _footnotes(metrics):
        console.print(line, soft_wrap=True)


def _table(metrics: pd.DataFrame) -> Table:
    keys = [key for key in CELL if key == "strategy" or metrics[key].nunique() > 1]
    names = list(metrics["metric"].unique())
    table = Table(
        *(Column(key.capitalize(), no_wrap=True) for key in keys),
        *(Column(METRICS[name].heading, justify="right", no_wrap=True) for name in names),
        Column("n", justify="right", no_wrap=True),
        title=Text(", ".join(metrics["model"].unique())) if "model" not in keys else None,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for key, rows in metrics.groupby(keys, sort=False):
        values = dict(zip(rows["metric"], rows["value"], strict=True))
        entries = [
            *map(str, key),
            *(_format(values[name], METRICS[name]) for name in names),
            str(rows["n"].max()),
        ]
        table.add_row(*map(Text, entries), style="italic" if key[-1] == HUMAN else None)
    return table


def _footnotes(metrics: pd.DataFrame) -> list[str]:
    """The notes of `metrics.csv`, each once, with what it is about."""
    lines = []
    for (name, note), rows in metrics[metrics["note"].fillna("") != ""].groupby(["metric", "note"], sort=False):
        where = f"{len(rows)} rows" if len(rows) > 1 else rows["strategy"].iloc[0]
        lines.append(f"{name}, {where}: {note}")
    return lines


def _format(value: float, metric: Metric) -> str:
    return "n/a" if pd.isna(value) else f"{value * (100 if metric.is_rate else 1):.{metric.decimals}f}"
