"""What a probe returns."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis.figures import style
from analysis.tables.layout import Entry, TextTable
from analysis.text.csv_files import to_csv
from experiments.storage.files import write_text


@dataclasses.dataclass(frozen=True)
class Probe:
    name: str
    table: pd.DataFrame
    figure: Figure
    note: str
    """What the columns mean."""

    def save(self, out: str | Path) -> None:
        """Write `<name>.csv`, `.pdf` and `.png` into the folder `out`."""
        with style.styled():
            style.save(self.figure, Path(out, self.name))
        write_text(Path(out, f"{self.name}.csv"), to_csv(self.table))


def probe_layout(probe: Probe) -> TextTable:
    """Text comes first in a probe's table, and an interval is in the columns `<name>_low` and `<name>_high`."""

    def text(value: object) -> str:
        return ("n/a" if pd.isna(value) else f"{value:.3g}") if isinstance(value, float) else str(value)

    def entry(row: Any, name: str) -> Entry:
        interval = f"[{text(row[f'{name}_low'])}, {text(row[f'{name}_high'])}]" if f"{name}_low" in row else ""
        return Entry(text(row[name]), interval)

    names = [name for name in probe.table.columns if not name.endswith(("_low", "_high"))]
    rows = [[entry(row, name) for name in names] for row in probe.table.to_dict("records")]
    return TextTable("", names, len(probe.table.select_dtypes(exclude="number").columns), rows, [probe.note])
