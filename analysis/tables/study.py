"""The table of a study: a row for each cell, or one metric over two parameters."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.keys import HUMAN, KEY
from analysis.runs.results import Folders, Results
from analysis.tables.layout import Entry, TextTable, bounds, heading, number, scaled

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

    There is a row for each cell, and the columns `<metric>`, `<metric>_low`, `<metric>_high` and, in a reproduction,
    `<metric>_published`. With `pivot`, two parameters such as ("temperature", "top_p"), the first gives the rows and
    the second the columns, for each metric.
    """
    results = Results.load(folders).only(metrics)
    return pivot_frame(results, pivot, intervals) if pivot else wide_frame(results, intervals)


def wide_frame(results: Results, intervals: bool) -> pd.DataFrame:
    frame = results.cells[KEY]
    for measure, rows in results.estimates.groupby("measure", sort=False):
        names = {"value": measure}
        if intervals:
            names |= {"ci_low": f"{measure}_low", "ci_high": f"{measure}_high"}
        if rows["published"].notna().any():
            names["published"] = f"{measure}_published"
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


def wide_layout(results: Results, intervals: bool = True) -> TextTable:
    estimates = results.estimates.assign(is_best=closest(results))
    styles = estimates.drop_duplicates("measure").to_dict("records")
    paper_decimals = {name: _decimals(rows) for name, rows in estimates.dropna(subset="published").groupby("measure")}
    found = {(*(row[key] for key in KEY), row["measure"]): row for row in estimates.to_dict("records")}
    counts = estimates.groupby(KEY)["texts"].max()

    headings = [key.capitalize() for key in results.varying]
    for style in styles:
        headings += [heading(style), "paper"] if style["measure"] in paper_decimals else [heading(style)]

    def line(cell: Any) -> list[Entry]:
        key = tuple(cell[name] for name in KEY)
        entries = [Entry(cell[name]) for name in results.varying]
        for measure in results.measures:
            estimate = found.get((*key, measure))
            entries.append(_entry(estimate, intervals))
            if measure in paper_decimals:
                entries.append(_published(estimate, paper_decimals[measure]))
        return [*entries, Entry(str(counts.get(key, "")))]

    title = "" if "model" in results.varying else results.cells["model"].iloc[0]
    lines = [line(cell) for cell in results.cells.to_dict("records")]
    notes = [*_legend(estimates, intervals), *results.warnings, *_notes(results, estimates), *_departures(results)]
    return TextTable(title, [*headings, "n"], len(results.varying), lines, notes)


def pivot_layouts(results: Results, pivot: Sequence[str], intervals: bool = True) -> list[TextTable]:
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
        notes = [*_legend(panel, intervals), *results.warnings, *_notes(results, panel)]
        layouts.append(TextTable(title, headings, 1, lines, notes))
    return layouts


def closest(results: Results, among: pd.DataFrame | None = None) -> "pd.Series[bool]":
    """Which estimates lie nearest to their target, within each model, variant and measure. Ties all do."""
    rows = results.estimates if among is None else among
    distance = distances(results, rows)
    groups = distance.groupby([rows[key] for key in ("model", "variant", "measure")])
    return (distance == groups.transform("min")) & (groups.transform("max") > distance)


def distances(results: Results, rows: pd.DataFrame) -> "pd.Series[float]":
    """How far estimates lie from their target. It is NaN for human text, and where there is no target."""
    targets = [results.target(row) for row in rows.to_dict("records")]
    return (rows["value"] - targets).abs().where(rows["strategy"] != HUMAN)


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
    arm = results.varying[:-1]
    return [*arm, "others"] if rows["others"].nunique() > 1 else arm


def _entry(row: Any, intervals: bool) -> Entry:
    if row is None:
        return Entry("")
    interval = bounds(row["ci_low"], row["ci_high"], row) if intervals else ""
    return Entry(number(row["value"], row), interval, bool(row.get("is_best")))


def _decimals(rows: pd.DataFrame) -> int:
    """How many decimals a paper gave a metric."""
    values = scaled(rows["published"], rows.iloc[0])
    return max(len(f"{value:f}".rstrip("0").partition(".")[2]) for value in values)


def _published(row: Any, decimals: int) -> Entry:
    known = row is not None and pd.notna(row["published"])
    return Entry(number(row["published"], row | {"decimals": decimals}) if known else "")


def _departures(results: Results) -> list[str]:
    lines = []
    for run in results.runs:
        if not (paper := run.manifest.get("published")):
            continue
        whose = f" in {run.name}" if len(results.runs) > 1 else ""
        ending = ":" if paper["departures"] else ": none."
        lines += [f"The paper is {paper['source']}. Departures from its protocol{whose}{ending}"]
        lines += [f"({number}) {departure}" for number, departure in enumerate(paper["departures"], 1)]
    return lines


def _legend(rows: pd.DataFrame, intervals: bool) -> list[str]:
    """One line, or none if the table has neither brackets nor bold."""
    sentences = []
    if intervals and rows["ci_low"].notna().any():
        sentences.append(_INTERVALS)
    if rows["is_best"].any():
        sentences.append(_BOLD)
    return [" ".join(sentences)] if sentences else []


def _notes(results: Results, rows: pd.DataFrame) -> list[str]:
    """Each note of the metrics once, with what it is about. Notes that differ only in a leading count are one line."""
    notes = rows.assign(note=rows["note"].str.split("; ")).explode("note", ignore_index=True).query("note != ''")
    notes[["count", "note"]] = notes["note"].str.extract(r"^(\d+(?= )|)(.*)", re.S)
    lines = []
    for (measure, note), alike in notes.groupby(["measure", "note"], sort=False):
        where = f"{len(alike)} rows" if len(alike) > 1 else results.label(alike.iloc[0])
        counts = sorted(set(alike["count"]), key=lambda count: int(count or 0))
        amount = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        lines.append(f"{measure!s}, {where}: {amount}{note!s}")
    return lines
