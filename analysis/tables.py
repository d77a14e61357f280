"""The table of a study: a row for each cell, or one metric over two parameters."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.layout import Entry, Layout, bounds, heading, number
from analysis.results import KEY, Folders, Results
from analysis.texts import HUMAN

_BOLD = "Bold is closest to human, or best where a metric has an ideal."
_INTERVALS = "Brackets are 95% intervals over prompts."


def table(
    folders: Folders,
    *,
    metrics: Iterable[str] | None = None,
    pivot: Sequence[str] | None = None,
    intervals: bool = True,
) -> pd.DataFrame:
    """The metrics of one or more run folders, with rates as fractions.

    There is a row for each cell, and the columns `<metric>`, `<metric>_low` and `<metric>_high`. With `pivot`, two
    parameters such as ("temperature", "top_p"), the first gives the rows and the second the columns, for each metric.
    """
    results = Results.load(folders).only(metrics)
    return pivot_frame(results, pivot, intervals) if pivot else wide_frame(results, intervals)


def wide_frame(results: Results, intervals: bool) -> pd.DataFrame:
    frame = results.cells[KEY]
    for measure, rows in results.estimates.groupby("measure", sort=False):
        names = {"value": measure} | ({"ci_low": f"{measure}_low", "ci_high": f"{measure}_high"} if intervals else {})
        frame = frame.merge(rows[[*KEY, *names]].rename(columns=names), on=KEY, how="left")
    frame = frame.merge(results.estimates.drop_duplicates(KEY)[[*KEY, "texts"]], how="left")
    return frame.drop(columns=[key for key in KEY if key not in results.varying]).rename(columns={"texts": "n"})


def pivot_frame(results: Results, pivot: Sequence[str], intervals: bool) -> pd.DataFrame:
    rows, (down, across) = _on_grid(results, pivot), pivot
    index = ["measure", *_panel_keys(results, rows), down]
    names = {"value": "", "ci_low": "_low", "ci_high": "_high"} if intervals else {"value": ""}
    wide = rows.pivot(index=index, columns=across, values=list(names))
    columns = {
        f"{across}={parameter(value)}{suffix}": wide[name][value].astype(float)
        for value in sorted(rows[across].unique())
        for name, suffix in names.items()
    }
    return pd.DataFrame(columns).reset_index().rename(columns={"measure": "metric"})


def wide_layout(results: Results, intervals: bool = True) -> Layout:
    estimates = results.estimates.assign(is_best=closest(results))
    styles = estimates.drop_duplicates("measure").to_dict("records")
    found = {(*(row[key] for key in KEY), row["measure"]): row for row in estimates.to_dict("records")}
    counts = estimates.groupby(KEY)["texts"].max()
    rows = [
        [
            *(Entry(cell[key]) for key in results.varying),
            *(_entry(found.get((*map(cell.get, KEY), style["measure"])), intervals) for style in styles),
            Entry(str(counts.get(tuple(map(cell.get, KEY)), ""))),
        ]
        for cell in results.cells.to_dict("records")
    ]
    headings = [*map(str.capitalize, results.varying), *map(heading, styles), "n"]
    title = "" if "model" in results.varying else results.cells["model"].iloc[0]
    return Layout(title, headings, len(results.varying), rows, _notes(results, estimates, intervals))


def pivot_layouts(results: Results, pivot: Sequence[str], intervals: bool = True) -> list[Layout]:
    """One for each metric, and for each model, variant and family that has both parameters."""
    rows, (down, across), layouts = _on_grid(results, pivot), pivot, []
    rows["is_best"] = closest(results, rows)
    for key, panel in rows.groupby(["measure", *_panel_keys(results, rows)], sort=False):
        first, columns = panel.iloc[0], sorted(panel[across].unique())
        found = {(row[down], row[across]): row for row in panel.to_dict("records")}
        lines = [
            [Entry(parameter(value)), *(_entry(found.get((value, column)), intervals) for column in columns)]
            for value in sorted(panel[down].unique())
        ]
        title = ", ".join(map(str, [heading(first), *key[1:]]))
        if (human := results.human_for(first)) is not None and pd.notna(human["value"]):
            title += f". Human: {' '.join(_entry(human, intervals)[:2]).strip()}"
        headings = [down, *(f"{across}={parameter(column)}" for column in columns)]
        layouts.append(Layout(title, headings, 1, lines, _notes(results, panel, intervals)))
    return layouts


def closest(results: Results, among: pd.DataFrame | None = None) -> "pd.Series[bool]":
    """Which estimates lie nearest to their target, within each model, variant and measure. Ties all do."""
    rows = results.estimates if among is None else among
    targets = [results.target(row) for row in rows.to_dict("records")]
    distance = (rows["value"] - targets).abs().where(rows["strategy"] != HUMAN)
    groups = distance.groupby([rows[key] for key in ("model", "variant", "measure")])
    return (distance == groups.transform("min")) & (groups.transform("max") > distance)


def parameter(value: Any) -> str:
    """A value of `cells.csv`, where a whole number has become a float."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _on_grid(results: Results, pivot: Sequence[str]) -> pd.DataFrame:
    """The estimates of the cells that have both parameters, with those and with `others`, the rest of the cell."""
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
    placed = cells[[*KEY, *pivot]].assign(others=others)
    if placed.duplicated([*KEY[:-1], "others", *pivot]).any():
        raise AnalysisError("two strategies of one run have the same parameters, so a pivot cannot show both")
    return results.estimates.merge(placed, on=KEY)


def _panel_keys(results: Results, rows: pd.DataFrame) -> list[str]:
    return [*results.varying[:-1], *["others"] * (rows["others"].nunique() > 1)]


def _entry(row: Any, intervals: bool) -> Entry:
    if row is None:
        return Entry("")
    interval = bounds(row["ci_low"], row["ci_high"], row) if intervals else ""
    return Entry(number(row["value"], row), interval, bool(row.get("is_best")))


def _notes(results: Results, rows: pd.DataFrame, intervals: bool) -> list[str]:
    """The legend, the warnings, and each note of the metrics once, with what it is about."""
    legend = [_INTERVALS] * bool(intervals and rows["ci_low"].notna().any()) + [_BOLD] * bool(rows["is_best"].any())
    lines = [" ".join(legend)] * bool(legend) + results.warnings
    for (name, note), own in rows[rows["note"] != ""].groupby(["measure", "note"], sort=False):
        lines.append(f"{name}, {f'{len(own)} rows' if len(own) > 1 else results.label(own.iloc[0])}: {note}")
    return lines
