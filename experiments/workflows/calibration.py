"""Finds the parameter at which each family of strategies reaches a target, and checks it on a fresh seed.

A metric is a noisy function of the parameter, so a bisection could take a wrong turn for good. Each round fits a
monotone curve through all the values so far, and tries two more on either side of where it crosses the target.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

import decoding
from analysis.keys import HUMAN
from analysis.metrics.catalogue import find_metric
from analysis.runs.folder import Place, as_path
from analysis.tables.layout import Entry, Layout, bounds, heading, number
from analysis.text.csv_files import to_csv
from experiments.errors import ExperimentError
from experiments.settings.config import Config
from experiments.settings.config_files import validate
from experiments.storage.files import write_text
from experiments.workflows.running import run

_WIDE_RANGE = 20  # from this ratio of its ends on, a range is searched on a log scale


@dataclasses.dataclass
class _Search:
    """One family, with one free parameter."""

    expression: str
    cell: decoding.Strategy
    piece: int
    field: str
    tried: list[Any]

    @classmethod
    def of(cls, expression: str, config: Config) -> "_Search":
        cells = decoding.parse(expression, config.loaded_plugins.rules)
        axes = {
            (index, field.name): {getattr(cell.pieces[index], field.name) for cell in cells}
            for index, piece in enumerate(cells[0].pieces)
            for field in piece.parameters()
        }
        free = [(place, values) for place, values in axes.items() if len(values) > 1]
        if len(free) != 1 or not all(type(value) in (int, float) for value in free[0][1]):
            raise ExperimentError(
                f"calibrate cannot search {expression!r}. Give exactly one of its numbers as a list of values to "
                "start from, like --strategy 'top_p([0.8, 0.9, 1.0])'"
            )
        return cls(expression, cells[0], *free[0][0], sorted(free[0][1]))

    def label(self, value: float) -> str:
        pieces: list[Any] = list(self.cell.pieces)
        pieces[self.piece] = dataclasses.replace(pieces[self.piece], **{self.field: value})
        return " | ".join(piece.label for piece in pieces)

    def around(self, measured: Mapping[str, float], target: float, offsets: Sequence[float]) -> list[Any]:
        """The parameter at the crossing, moved by `offsets` of the gap there. Nothing if there is no crossing."""
        points = [(value, y) for value in self.tried if math.isfinite(y := measured[self.label(value)])]
        if len(points) < 2:
            return []
        wide = 0 < _WIDE_RANGE * self.tried[0] <= self.tried[-1]
        x, y = np.array(points).T
        x, sign = np.log(x) if wide else x, 1 if np.cov(x.argsort(), y)[0, 1] >= 0 else -1
        fitted = optimize.isotonic_regression(sign * y).x
        if not fitted[0] <= sign * target <= fitted[-1] or fitted[0] == fitted[-1]:
            return []
        # Neighbours that the fit has pooled stand at their middle.
        levels = pd.Series(x).groupby(fitted).mean()
        crossing = np.interp(sign * target, levels.index, levels)
        gap = np.diff(x)[np.clip(np.searchsorted(x, crossing) - 1, 0, len(x) - 2)]
        places = np.clip(crossing + gap * np.array([*offsets, -0.5, 0.5]), x[0], x[-1])
        *values, below, above = np.exp(places) if wide else places
        digits = None if isinstance(self.tried[0], int) else 2 - math.floor(math.log10(above - below))
        return [min(max(round(float(value), digits), self.tried[0]), self.tried[-1]) for value in values]


def calibrate(
    config: Config,
    out: Place,
    *,
    metric: str = "perplexity",
    target: float | None = None,
    rounds: int = 2,
    quiet: bool = False,
) -> pd.DataFrame:
    """Search each of the config's strategies for the parameter at which `metric` is `target`, or else human.

    Each strategy gives one number as a list: the first round's values, whose ends bound the search. The result has a
    row for each, with the strategy found and its value under the next seed. `out/search` and `out/check` are run
    folders, and the second holds all the config's metrics at the matched points.
    """
    searches = [_Search.of(expression, config) for expression in config.strategies]
    if len(config.model) > 1 or len(config.variants) > 1:
        raise ExperimentError("calibrate takes one model and one variant of the prompts")
    if target is None and (
        config.data.prompt_tokens is None or metric in ("mauve", "eos_rate", "kept_size", "kept_mass")
    ):
        raise ExperimentError(f"there is no human {metric} to aim for. Give --target, or set data.prompt_tokens")
    description = find_metric(metric, config.loaded_plugins.metrics)
    if rounds < 1 or not (target is None or description.bounds[0] <= target <= description.bounds[1]):
        raise ExperimentError(f"rounds must be 1 or more, and a target for {metric} within {description.bounds}")
    scale = np.log if description.is_exponential else np.asarray

    def measured(folder: str, **changes: Any) -> pd.DataFrame:
        """Under the first separate scorer, if the metric has one."""
        changed = validate(Config, config.model_dump() | changes | {"published": None})
        rows = run(changed, as_path(out) / folder, report=folder == "check", quiet=quiet).metrics
        rows = rows[rows["metric"] == metric]
        scorer = next((name for name in config.scorer if name in set(rows["scorer"])), rows["scorer"].iloc[0])
        return rows[rows["scorer"] == scorer].set_index("strategy")

    for _ in range(rounds):
        labels = [search.label(value) for search in searches for value in search.tried]
        rows = measured("search", strategies=labels, metrics=[metric])
        goal = rows.loc[HUMAN] if target is None else dict.fromkeys(("value", "ci_low", "ci_high"), target)
        if pd.isna(goal["value"]):
            raise ExperimentError(f"the human text has no {metric} ({goal['note']}). Give --target")
        values, aim = dict(zip(rows.index, scale(rows["value"]), strict=True)), float(scale(goal["value"]))
        found = [search.around(values, aim, [0]) for search in searches]
        reached = [rows["value"][list(map(search.label, search.tried))] for search in searches]
        for search in searches:
            search.tried = sorted({*search.tried, *search.around(values, aim, [-1 / 6, 1 / 6])})

    labels = [search.label(own[0]) for search, own in zip(searches, found, strict=True) if own]
    if labels:
        rows = measured("check", strategies=labels, metrics=[metric, *config.metrics], seed=(config.seed + 1) % 2**32)
    table = pd.DataFrame(
        _outcome(search, own, rows, goal, seen) | {"metric": metric}
        for search, own, seen in zip(searches, found, reached, strict=True)
    )
    write_text(as_path(out) / "calibration.csv", to_csv(table))
    return table


def _outcome(search: _Search, found: list[Any], check: pd.DataFrame, goal: Any, seen: Any) -> dict[str, Any]:
    label = search.label(found[0]) if found else None
    row: Any = check.loc[label] if label else dict.fromkeys(("value", "ci_low", "ci_high"), math.nan)
    missed = f"the target is out of reach: the values run from {seen.min():.4g} to {seen.max():.4g}. Widen the list"
    return {
        "searched": search.expression,
        "strategy": label,
        "parameter": found[0] if found else math.nan,
        **{key: row[key] for key in ("value", "ci_low", "ci_high")},
        **{f"target{suffix}": goal[key] for suffix, key in (("", "value"), ("_low", "ci_low"), ("_high", "ci_high"))},
        "matched": bool(row["ci_low"] <= goal["ci_high"] and goal["ci_low"] <= row["ci_high"]),
        "note": "" if found else missed,
    }


def calibration_layout(table: pd.DataFrame, config: Config) -> Layout:
    style, rows = vars(find_metric(table["metric"].iloc[0], config.loaded_plugins.metrics)), []
    for row in table.to_dict("records"):
        exact = row["target_low"] == row["target_high"]
        rows.append(
            [
                Entry(row["searched"]),
                Entry("none" if row["note"] else row["strategy"]),
                Entry(number(row["value"], style), bounds(row["ci_low"], row["ci_high"], style)),
                Entry(
                    number(row["target"], style), "" if exact else bounds(row["target_low"], row["target_high"], style)
                ),
                Entry("yes" if row["matched"] else "no"),
            ]
        )
    notes = ["Values are from a seed that the search did not see. A match means that the 95% intervals overlap."]
    notes += [f"{row.searched!s}: {row.note!s}" for row in table.itertuples() if row.note]
    return Layout("", ["Searched", "Found", heading(style), "Target", "Match"], 2, rows, notes)
