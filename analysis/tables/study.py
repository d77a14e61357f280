"""The table of a study: a row for each cell, and columns for each task's metrics."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from analysis.comparing.differences import tests_by_task
from analysis.errors import AnalysisError
from analysis.keys import HUMAN, KEY
from analysis.metrics.accuracy import WITHOUT_AN_ANSWER
from analysis.metrics.base.texts import CUT_OFF, NO_VALUE
from analysis.runs.files import Place
from analysis.runs.results import COUNTS, Folders, Results
from analysis.runs.tasks import ByTask, having, load_results, stacked, tagged
from analysis.tables.entries import (
    Errors,
    entry,
    error_columns,
    errors_of,
    legend,
    notes_of,
    over_samples,
    tested,
)
from analysis.tables.layout import Entry, TextTable, heading, number, scaled
from analysis.tables.pivot import on_a_grid, pivot_frame

_COUNTED = {
    "no_answer": "No answer counts the texts that gave none, and they are wrong.",
    "cut_off": "Cut off counts the texts that reached max_new_tokens.",
}


def table(
    folders: Folders,
    *,
    metrics: Iterable[str] | None = None,
    pivot: Sequence[str] | None = None,
    intervals: bool = True,
    spread: bool = False,
    display: Place | None = None,
) -> pd.DataFrame:
    """The metrics of one or more run folders, with rates as fractions.

    There is a row for each cell, and the columns `<metric>`, `<metric>_low`, `<metric>_high` and, in a reproduction,
    `<metric>_published`. With `pivot`, two parameters such as ("temperature", "top_p"), the first gives the rows and
    the second the columns, for each metric. With `spread`, a value is the mean over the samples, and `<metric>_sd`
    takes the place of the interval. Folders with tasks give a first column `task`. `display` is a file that picks the
    rows and the columns.
    """
    return table_frame(results_to_show(folders, metrics, spread, display), pivot, errors_of(intervals, spread))


def results_to_show(folders: Folders, metrics: Iterable[str] | None, spread: bool, display: Place | None) -> ByTask:
    tasks = having(load_results(folders, display), metrics)
    if spread and all(results.estimates["sample_sd"].isna().all() for results in tasks.values()):
        raise AnalysisError("a spread needs a metric that was measured on each of several samples. Run with samples")
    return {name: over_samples(results) for name, results in tasks.items()} if spread else tasks


def table_frame(tasks: ByTask, pivot: Sequence[str] | None, errors: Errors) -> pd.DataFrame:
    if pivot:
        return stacked({name: pivot_frame(results, pivot, errors) for name, results in on_a_grid(tasks, pivot).items()})
    keys = _label_keys(tasks)
    frame = stacked({name: _wide_frame(results, keys, errors) for name, results in tasks.items()})
    return frame[sorted(frame, key=lambda column: column in (*COUNTS, "n"))]


def wide_layout(
    tasks: ByTask, errors: Errors = "intervals", baseline: str | None = None, *, with_tests: bool = False
) -> TextTable:
    """With tasks, each has a group of columns, and a cell that a task lacks is blank there.

    With tests, which a chosen baseline implies, stars mark the differences from it.
    """
    keys, first, estimates, marks = _label_keys(tasks), next(iter(tasks.values())), {}, []
    with_stars = bool(with_tests or baseline or first.display.baseline)
    for name, tests in tests_by_task(tasks, baseline).items():
        estimates[name], said = tested(tasks[name], tests, with_stars=with_stars)
        marks += [x for line in said for x in (tagged(first.name(name), [line]) if "A star" in line else [line])]
    blocks = {name: _block(results, estimates[name], keys, errors) for name, results in tasks.items()}
    lines = [
        [
            *map(Entry, labels),
            *(e for heads, rows in blocks.values() for e in rows.get(labels, [Entry("")] * len(heads))),
        ]
        for labels in dict.fromkeys(labels for _, rows in blocks.values() for labels in rows)
    ]
    everything = pd.concat(estimates.values())
    notes = legend(everything, errors, marks)
    if counted := [
        sentence for column, sentence in _COUNTED.items() if any(column in _counts(own) for own in tasks.values())
    ]:
        notes.append(" ".join(counted))
    for name, results in tasks.items():
        said_by_columns = (WITHOUT_AN_ANSWER, CUT_OFF) if _counts(results) else ()
        notes += tagged(name, [*results.warnings, *notes_of(results, results.estimates, said_by_columns)])
        notes += tagged(name, _departures(results))
    is_tuned = any(results.is_tuned for results in tasks.values())
    return TextTable(
        title="" if "model" in keys else _title(first),
        headings=[
            *("Method" if key == "strategy" and is_tuned else key.capitalize() for key in keys),
            *(text for headings, _ in blocks.values() for text in headings),
        ],
        labels=len(keys),
        rows=lines,
        notes=notes,
        groups=[(first.name(name), len(headings)) for name, (headings, _) in blocks.items() if name],
    )


def _title(results: Results) -> str:
    models = (results.labels(cell, ["model"])[0] for cell in results.cells.to_dict("records"))
    return "; ".join(dict.fromkeys(models))


def _label_keys(tasks: ByTask) -> list[str]:
    """The key columns that tell the cells of any task apart, and the model if the tasks differ in it."""
    keys = {key for results in tasks.values() for key in results.varying}
    are_scored = all(run.files for results in tasks.values() for run in results.runs)
    if not are_scored and len({model for results in tasks.values() for model in results.cells["model"]}) > 1:
        keys.add("model")
    return [key for key in KEY if key in keys]


def _counts(results: Results) -> list[str]:
    """A metric of the same name takes a count's place."""
    return [column for column in COUNTS if results.estimates[column].notna().any() and not results.has(column)]


def _left_out(results: Results) -> list[str]:
    """The measures that have no value for some texts, by their nature."""
    rows = results.estimates.dropna(subset="value")
    skips = rows["note"].str.contains(NO_VALUE) | (rows["metric"] == "loop_start")
    return list(rows["measure"][skips & (rows["n"] < rows["texts"])].unique())


def _skipping(results: Results) -> list[str]:
    """Those of them that get an `n` of their own. If a table has no other measure, that is the table's."""
    return _left_out(results) if len(results.measures) > 1 else []


def _amounts(results: Results) -> pd.DataFrame:
    """By cell, its counts and then its `n`."""
    rows = results.estimates
    if _left_out(results) and not _skipping(results):
        rows = rows.assign(texts=rows["n"])
    return rows.groupby(KEY)[[*_counts(results), "texts"]].max()


def _wide_frame(results: Results, keys: Sequence[str], errors: Errors) -> pd.DataFrame:
    frame = results.cells[KEY]
    for measure, rows in results.estimates.groupby("measure", sort=False):
        names = {column: f"{measure!s}{suffix}" for column, suffix in error_columns(errors).items()}
        if rows["published"].notna().any():
            names["published"] = f"{measure!s}_published"
        if measure in _skipping(results):
            names["n"] = f"{measure!s}_n"
        frame = frame.merge(rows[[*KEY, *names]].rename(columns=names), on=KEY, how="left")
    counts = _counts(results)
    cells = _amounts(results).reset_index().astype(dict.fromkeys(counts, "Int64"))
    frame = results.with_settings(frame.merge(cells, on=KEY, how="left"))
    return frame.drop(columns=[key for key in KEY if key not in keys]).rename(columns={"texts": "n"})


def _block(
    results: Results, estimates: pd.DataFrame, keys: Sequence[str], errors: Errors
) -> tuple[list[str], dict[tuple[str, ...], list[Entry]]]:
    """One task's headings, and its entries by the labels of their row."""
    paper_decimals = {name: _decimals(rows) for name, rows in estimates.dropna(subset="published").groupby("measure")}
    found = {(*(row[key] for key in KEY), row["measure"]): row for row in estimates.to_dict("records")}
    counts = _amounts(results).to_dict("index")
    skipping = _skipping(results)

    headings = ["Setting"] if results.is_tuned else []
    for style in estimates.drop_duplicates("measure").to_dict("records"):
        headings += [heading(style), "paper"] if style["measure"] in paper_decimals else [heading(style)]
        headings += ["of n"] if style["measure"] in skipping else []

    rows = {}
    for cell in results.cells.to_dict("records"):
        key, entries = tuple(cell[name] for name in KEY), list[Entry]()
        if results.is_tuned:
            entries.append(Entry("" if cell["strategy"] == HUMAN else results.setting(cell), is_words=True))
        for measure in results.measures:
            estimate = found.get((*key, measure))
            entries.append(entry(estimate, errors))
            if measure in paper_decimals:
                entries.append(_published(estimate, paper_decimals[measure]))
            if measure in skipping:
                entries.append(Entry(str(estimate["n"]) if estimate else ""))
        amounts = counts.get(key, dict.fromkeys([*_counts(results), "texts"])).values()
        rows[results.labels(cell, keys)] = entries + [Entry("" if pd.isna(n) else f"{n:.0f}") for n in amounts]
    return [*headings, *(COUNTS[column] for column in _counts(results)), "n"], rows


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
