"""What the tables of a study share: how a value is shown, which is bold, and the notes below."""

import dataclasses
import math
import re
from collections.abc import Iterable
from typing import Any, Literal

import pandas as pd

from analysis.comparing.differences import baseline_in_words
from analysis.comparing.ties import rule_in_words, standings
from analysis.keys import KEY
from analysis.runs.results import WITHOUT_A_BEST_END, Results
from analysis.statistics.intervals import LEVEL
from analysis.tables.layout import Entry, bounds, number

Errors = Literal["intervals", "spread", "none"]
"""What stands beside a value: its interval, or its standard deviation over the samples."""

_BOLD = "Bold are the best value and its ties, unless all tie."
_INTERVALS = "Brackets are 95% intervals over prompts."
_SPREAD = "A value with ± is the mean and the standard deviation over the samples, each measured alone."


def errors_of(intervals: bool, spread: bool) -> Errors:
    return "spread" if spread else "intervals" if intervals else "none"


def over_samples(results: Results) -> Results:
    """With each value that has one replaced by its mean over the samples."""
    rows = results.estimates
    return dataclasses.replace(results, estimates=rows.assign(value=rows["sample_mean"].fillna(rows["value"])))


def entry(row: Any, errors: Errors) -> Entry:
    if row is None:
        return Entry("")
    beside = bounds(row["ci_low"], row["ci_high"], row) if errors == "intervals" else ""
    if errors == "spread" and pd.notna(row["sample_sd"]):
        beside = f"± {number(row['sample_sd'], row)}"
    return Entry(number(row["value"], row), beside, bool(row.get("is_best")), bool(row.get("differs")))


def error_columns(errors: Errors) -> dict[str, str]:
    """The columns of the estimates that a DataFrame shows, each with what follows the metric's name."""
    beside = {"intervals": {"ci_low": "_low", "ci_high": "_high"}, "spread": {"sample_sd": "_sd"}, "none": {}}
    return {"value": "", **beside[errors]}


def tested(results: Results, tests: pd.DataFrame, *, with_stars: bool) -> tuple[pd.DataFrame, list[str]]:
    """The estimates with `is_best` and `differs`, and the sentences that explain those."""
    standing = standings(results, tests)
    rows = results.estimates.assign(is_best=standing["is_best"].reindex(results.estimates.index, fill_value=False))
    found = pd.MultiIndex.from_frame(tests.loc[tests["p_holm"] < LEVEL, [*KEY, "metric"]])
    rows["differs"] = with_stars and pd.MultiIndex.from_frame(rows[[*KEY, "measure"]]).isin(found)
    said = [_BOLD, rule_in_words(standing)] if rows["is_best"].any() else []
    if with_stars and (count := tests["p"].count()):
        whom = baseline_in_words(tests["baseline"])
        said += [f"A star marks a difference from {whom} with p < {LEVEL} after Holm's correction of {count} tests."]
    return rows, said


def aim(results: Results, rows: pd.DataFrame) -> str:
    """Which way is better, for the estimates of one measure."""
    first = rows.iloc[0]
    if pd.isna(first["ideal"]) and any(math.isfinite(results.target(row)) for row in rows.to_dict("records")):
        return "closer to human is better"
    return better_end(first)


def better_end(style: Any) -> str:
    """What a metric's direction means, human text aside."""
    way = "higher" if style["direction"] > 0 else "lower"
    return f"{way} is {WITHOUT_A_BEST_END.get(style['metric'], 'better')}" if style["direction"] else ""


def legend(rows: pd.DataFrame, errors: Errors, marks: Iterable[str]) -> list[str]:
    """One line, or none if the table has only plain values."""
    sentences = [_INTERVALS] if errors == "intervals" and rows["ci_low"].notna().any() else []
    sentences += [*[_SPREAD] * (errors == "spread"), *dict.fromkeys(marks)]
    return [" ".join(sentences)] if sentences else []


def notes_of(results: Results, rows: pd.DataFrame, without: tuple[str, ...] = ()) -> list[str]:
    """Each note of the metrics once, with what it is about. Notes that differ only in a leading count are one line.

    Those that hold one of the phrases `without` are left out.
    """
    notes = rows.assign(note=rows["note"].str.split("; ")).explode("note", ignore_index=True).query("note != ''")
    notes[["count", "note"]] = notes["note"].str.extract(r"^(\d+(?= )|)(.*)", re.S)
    lines = []
    for (measure, note), alike in notes.groupby(["measure", "note"], sort=False):
        if any(phrase in str(note) for phrase in without):
            continue
        where = f"{len(alike)} rows" if len(alike) > 1 else results.label(alike.iloc[0])
        counts = sorted(set(alike["count"]), key=lambda count: int(count or 0))
        amount = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        lines.append(f"{measure!s}, {where}: {amount}{note!s}")
    return lines
