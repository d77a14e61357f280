"""One metric over two parameters."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd

from analysis.comparing.differences import differences
from analysis.errors import AnalysisError, unknown
from analysis.keys import KEY
from analysis.runs.results import Results
from analysis.runs.tasks import ByTask
from analysis.tables.entries import Errors, entry, error_columns, legend, notes_of, tested
from analysis.tables.layout import Entry, TextTable, heading


def on_a_grid(tasks: ByTask, pivot: Sequence[str]) -> ByTask:
    """The tasks that have both parameters. If none has, they are all kept, to be refused."""
    return {name: results for name, results in tasks.items() if set(pivot) <= set(results.parameters)} or tasks


def pivot_frame(results: Results, pivot: Sequence[str], errors: Errors) -> pd.DataFrame:
    rows, (down, across) = _on_grid(results, pivot), pivot
    index = ["measure", *_panel_keys(results, rows), "down"]
    names = error_columns(errors)
    wide = rows.pivot(index=index, columns="across", values=list(names))
    columns = {
        f"{across}={parameter(value)}{suffix}": wide[name][value].astype(float)
        for value in sorted(rows["across"].unique())
        for name, suffix in names.items()
    }
    return pd.DataFrame(columns).reset_index().rename(columns={"measure": "metric", "down": down})


def pivot_layouts(results: Results, pivot: Sequence[str], errors: Errors, task: str) -> list[TextTable]:
    """One for each metric, and for each model, variant and family that has both parameters."""
    estimates, marks = tested(results, differences(results, None), with_stars=False)
    rows = _on_grid(dataclasses.replace(results, estimates=estimates), pivot)
    (down, across), layouts = map(results.name, pivot), []
    for key, panel in rows.groupby(["measure", *_panel_keys(results, rows)], sort=False):
        first, columns = panel.iloc[0], sorted(panel["across"].unique())
        found = {(row["down"], row["across"]): row for row in panel.to_dict("records")}
        lines = [
            [Entry(parameter(value)), *(entry(found.get((value, column)), errors) for column in columns)]
            for value in sorted(panel["down"].unique())
        ]
        title = ", ".join(
            map(str, filter(None, [results.name(task), heading(first), *map(results.name, map(str, key[1:]))]))
        )
        if (human := results.human_for(first)) is not None and pd.notna(human["value"]):
            title += f". Human: {' '.join(entry(human, errors)[:2]).strip()}"
        headings = [down, *(f"{across}={parameter(column)}" for column in columns)]
        notes = [
            *legend(panel, errors, marks if panel["is_best"].any() else ()),
            *results.warnings,
            *notes_of(results, panel),
        ]
        layouts.append(TextTable(title, headings, 1, lines, notes))
    return layouts


def parameter(value: Any) -> str:
    """A value of `cells.csv`, where a whole number has become a float."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _on_grid(results: Results, pivot: Sequence[str]) -> pd.DataFrame:
    """The estimates of the cells that have both parameters, with those as `down` and `across`, and the `others`."""
    if isinstance(pivot, str) or len(set(pivot)) != 2 or len(pivot) != 2:
        raise AnalysisError("a pivot takes two parameters, such as temperature,top_p")
    for name in pivot:
        if name not in results.parameters:
            raise AnalysisError(unknown("parameter", name, results.parameters))
    cells = results.cells.dropna(subset=list(pivot))
    if cells.empty:
        raise AnalysisError(f"no strategy has both {pivot[0]} and {pivot[1]}")
    rest = [name for name in results.parameters if name not in pivot and cells[name].nunique(dropna=False) > 1]
    others = [
        ", ".join([cell["family"], *(f"{name}={parameter(cell[name])}" for name in rest if pd.notna(cell[name]))])
        for cell in cells.to_dict("records")
    ]
    placed = cells[KEY].assign(down=cells[pivot[0]], across=cells[pivot[1]], others=others)
    if placed.duplicated([*KEY[:-1], "others", "down", "across"]).any():
        raise AnalysisError("two strategies of one run have the same parameters, so a pivot cannot show both")
    return results.estimates.merge(placed, on=KEY)


def _panel_keys(results: Results, rows: pd.DataFrame) -> list[str]:
    arm = results.varying[:-1]
    return [*arm, "others"] if rows["others"].nunique() > 1 else arm
