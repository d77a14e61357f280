"""The table of a study: a row for each cell, or one metric over two parameters."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.keys import HUMAN, KEY
from analysis.runs.results import Folders, Results
from analysis.tables.layout import Entry, Layout, bounds, heading, number, scaled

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
        names = {"value": measure} | ({"ci_low": f"{measure}_low", "ci_high": f"{measure}_high"} if intervals else {})
        names |= {"published": f"{measure}_published"} if rows["published"].notna().any() else {}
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
    published = {name: _decimals(own) for name, own in estimates.dropna(subset="published").groupby("measure")}
    columns = [
        (style, paper) for style in styles for paper in (False, True) if not paper or style["measure"] in published
    ]
    found = {(*(row[key] for key in KEY), row["measure"]): row for row in estimates.to_dict("records")}
    counts = estimates.groupby(KEY)["texts"].max()
    rows = [
        [
            *(Entry(cell[key]) for key in results.varying),
            *(
                _published(row, published[style["measure"]]) if paper else _entry(row, intervals)
                for style, paper in columns
                for row in [found.get((*map(cell.get, KEY), style["measure"]))]
            ),
            Entry(str(counts.get(tuple(map(cell.get, KEY)), ""))),
        ]
        for cell in results.cells.to_dict("records")
    ]
    headings = [
        *map(str.capitalize, results.varying),
        *("paper" if paper else heading(style) for style, paper in columns),
        "n",
    ]
    title = "" if "model" in results.varying else results.cells["model"].iloc[0]
    return Layout(
        title, headings, len(results.varying), rows, _notes(results, estimates, intervals) + _departures(results)
    )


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
    return [*results.varying[:-1], *["others"] * (rows["others"].nunique() > 1)]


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
    for run in (run for run in results.runs if run.manifest.get("published")):
        paper, whose = run.manifest["published"], f" in {run.name}" * (len(results.runs) > 1)
        ending = ":" if paper["departures"] else ": none."
        lines += [f"The paper is {paper['source']}. Departures from its protocol{whose}{ending}"]
        lines += [f"({number}) {departure}" for number, departure in enumerate(paper["departures"], 1)]
    return lines


def _notes(results: Results, rows: pd.DataFrame, intervals: bool) -> list[str]:
    """The legend, the warnings, and each note of the metrics once, with what it is about."""
    legend = [_INTERVALS] * bool(intervals and rows["ci_low"].notna().any()) + [_BOLD] * bool(rows["is_best"].any())
    lines = [" ".join(legend)] * bool(legend) + results.warnings
    remarks = rows.assign(note=rows["note"].str.split("; ")).explode("note", ignore_index=True).query("note != ''")
    # Notes that differ only in a leading count are one line.
    remarks[["count", "note"]] = remarks["note"].str.extract(r"^(\d+(?= )|)(.*)", re.S)
    for (name, note), own in remarks.groupby(["measure", "note"], sort=False):
        where = f"{len(own)} rows" if len(own) > 1 else results.label(own.iloc[0])
        counts = sorted(set(own["count"]), key=lambda count: int(count or 0))
        lines.append(f"{name!s}, {where}: {' to '.join(dict.fromkeys([counts[0], counts[-1]]))}{note!s}")
    return lines
