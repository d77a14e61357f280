"""Tests each cell against its baseline."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.keys import CELL, HUMAN, KEY
from analysis.runs.display import spelled_among
from analysis.runs.results import Results, are_comparable, are_related, most_alike
from analysis.runs.tasks import ByTask
from analysis.statistics.estimate import Estimate
from analysis.statistics.intervals import Difference, difference
from analysis.statistics.resampling import Values

RATIO = ["ratio", "ratio_low", "ratio_high"]
COLUMNS = [*KEY, "baseline", "metric", "difference", "ci_low", "ci_high", "p", "p_holm", "paired", *RATIO]


def differences(results: Results, baseline: str | None) -> pd.DataFrame:
    """Each cell minus its baseline, in every measure. Holm's correction spans all the rows."""
    found = {(*(row[key] for key in KEY), row["measure"]): row for row in results.estimates.to_dict("records")}
    rows = []
    for cell, base in _pairs(results, baseline):
        for measure in results.measures:
            first, second = (found.get((*(side[key] for key in KEY), measure)) for side in (cell, base))
            if first is None or second is None or np.isnan(first["value"] - second["value"]):
                continue
            own, other, paired = on_shared_prompts(results, first, second)
            low, high, p = compared(own, other, first, paired) if are_comparable(first, second) else Difference()
            ratios = [np.nan] * len(RATIO)
            if first["is_exponential"]:
                ratios = [own.value / other.value, low, high]
                low, high = other.value * (low - 1), other.value * (high - 1)
            key = [*(cell[key] for key in KEY), results.label(base), measure]
            rows.append([*key, own.value - other.value, low, high, p, np.nan, paired, *ratios])
    frame = pd.DataFrame(rows, columns=COLUMNS).astype({"p": float})
    tested = frame["p"].notna()
    frame.loc[tested, "p_holm"] = holm(frame["p"][tested].to_numpy())
    return frame


def baseline_in_words(labels: Iterable[str]) -> str:
    """For a sentence, from the column `baseline`. A list of labels that hold commas cannot be read."""
    bases = list(dict.fromkeys(labels))
    is_plain = len(bases) == 1 or (len(bases) == 2 and "," not in "".join(bases))
    return " or ".join(bases) if is_plain else f"each row's baseline (such as {bases[0]})"


def compared(first: Estimate, second: Estimate, style: Any, paired: bool) -> Difference:
    """Their difference, or where the metric's intervals are logarithmic their ratio. `style` is a row of it."""
    if not style["is_exponential"]:
        return difference(first, second, paired=paired, is_share=style["is_share"], span=style["span"])
    low, high, p = difference(first.mapped(np.log), second.mapped(np.log), paired=paired, is_share=False)
    return Difference(float(np.exp(low)), float(np.exp(high)), p)


def on_shared_prompts(results: Results, first: Any, second: Any) -> tuple[Estimate, Estimate, bool]:
    """Two rows as estimates, and whether they are paired. They are cut to the prompts that both have, if most of one's.

    A metric that compares texts with each other cannot be cut, and is paired only on the very same prompts.
    """
    own, other = Estimate.stored(first), Estimate.stored(second)
    if are_paired(first, second) or own.left_out is None or other.left_out is None:
        return own, other, are_paired(first, second)
    prompts, others = results.prompts_of(first), results.prompts_of(second)
    if prompts is None or others is None or not np.isfinite([*own.left_out, *other.left_out]).all():
        return own, other, False
    is_shared = np.isin(prompts, others)
    if is_shared.sum() < max(2, min(len(prompts), len(others)) / 2):
        return own, other, False
    scale, unscale = (np.log, np.exp) if first["is_exponential"] else (np.asarray, np.asarray)
    own = own.mapped(scale).among(is_shared).mapped(unscale)
    return own, other.mapped(scale).among(np.isin(others, prompts)).mapped(unscale), True


def are_paired(first: Any, second: Any) -> bool:
    return bool(first["prompt_ids"] == second["prompt_ids"])


def has_baseline(results: Results, baseline: str | None) -> bool:
    key, value = _named_by(results, baseline)
    return value in set(results.cells[key])


def tasks_with_baseline(tasks: ByTask, baseline: str | None) -> list[str]:
    """If none has it, they are all kept, to be refused."""
    return [name for name, results in tasks.items() if has_baseline(results, baseline)] or list(tasks)


def tests_by_task(tasks: ByTask, baseline: str | None) -> dict[str, pd.DataFrame]:
    """The `differences`. A task that lacks the baseline has none."""
    tested = tasks_with_baseline(tasks, baseline)
    return {
        name: differences(results, baseline) if name in tested else pd.DataFrame(columns=COLUMNS)
        for name, results in tasks.items()
    }


def holm(p: Values) -> Values:
    """Adjust p-values so that the chance of any false finding among them is at most the level."""
    order = np.argsort(p, kind="stable")
    adjusted = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(1, adjusted)[np.argsort(order)]


def _pairs(results: Results, baseline: str | None) -> Iterator[tuple[Any, Any]]:
    """A cell's baseline has the named value, and where possible the cell's own in the other keys."""
    cells = results.cells[KEY].merge(results.estimates.drop_duplicates(KEY)).to_dict("records")
    key, value = _named_by(results, baseline)
    is_chosen = bool(baseline or results.display.baseline)
    candidates = [cell for cell in cells if cell[key] == value]
    if not candidates:
        raise AnalysisError(f"baseline: {unknown(key, value, (cell[key] for cell in cells))}")
    for cell in cells:
        if cell["strategy"] == HUMAN and (key != "strategy" or value == HUMAN):
            continue
        options = [other for other in candidates if all(other[k] == cell[k] for k in CELL if k != key)]
        if not options and key == "strategy":
            options = candidates
        if not is_chosen and key == "strategy":  # a run on other prompts has a baseline of its own
            first_of_run = next(other for other in cells if other["run"] == cell["run"])
            options = [other for other in options if are_related(other, cell)] or [first_of_run]
        if options and (base := most_alike(options, cell)) is not cell:
            yield cell, base


def _named_by(results: Results, baseline: str | None) -> tuple[str, str]:
    """The key that a baseline fixes, and its value. By default it is the first that tells the cells apart."""
    strategies = list(results.cells["strategy"].unique())
    if not (baseline := baseline or results.display.baseline):
        key = next((key for key in reversed(KEY) if results.cells[key].nunique() > 1), "strategy")
        return ("strategy", HUMAN) if HUMAN in strategies else (key, results.cells[key].iloc[0])
    if baseline not in strategies and (named := re.fullmatch(r"(run|model|variant|strategy)=(.*)", baseline, re.S)):
        return named[1], named[2]
    by_name = {results.name(strategy): strategy for strategy in strategies}
    by_name = {results.setting(cell): cell["strategy"] for cell in results.cells.to_dict("records")} | by_name
    return "strategy", spelled_among(baseline, strategies) or by_name.get(baseline, baseline)
