"""Finds the parameter at which each family of strategies reaches a target, and checks it on a fresh seed."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.keys import HUMAN
from analysis.metrics.base.metric import Metric
from analysis.metrics.catalogue import find_metric
from analysis.runs.files import Place, as_path
from analysis.tables.layout import Entry, TextTable, bounds, heading, number
from analysis.text.csv_files import to_csv
from experiments.errors import ExperimentError
from experiments.settings.config import Config
from experiments.storage.files import write_text
from experiments.workflows.parameter_search import ParameterSearch
from experiments.workflows.running import run

_WITHOUT_HUMAN_VALUE = ("mauve", "eos_rate", "cut_off", "kept_size", "kept_mass")


class _Value(NamedTuple):
    value: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan

    @classmethod
    def of(cls, row: Any) -> "_Value":
        return cls(row["value"], row["ci_low"], row["ci_high"])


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
    if not isinstance(config, Config):
        raise ExperimentError("calibrate takes one task. A task's own config is in its run folder")
    if config.tune:
        raise ExperimentError("calibrate searches the config's strategies, and this one has tune in their place")
    searches = [ParameterSearch.of(expression, config.loaded_plugins.rules) for expression in config.strategies]
    metric, description = find_metric(metric, config.loaded_plugins.metrics)
    _check_request(config, metric, description, target, rounds)
    scale = np.log if description.is_exponential else np.asarray

    for round_number in range(1, rounds + 1):
        labels = [label for search in searches for label in search.labels]
        tried = _run(config, as_path(out) / "search", metric, quiet, strategies=labels, metrics=[metric])
        goal = _human_value(tried, metric) if target is None else _Value(target, target, target)
        measured, aim = dict(zip(tried.index, scale(tried["value"]), strict=True)), float(scale(goal.value))
        if round_number < rounds:
            for search in searches:
                search.refine(measured, aim)

    found = [search.best(measured, aim) for search in searches]
    labels = [search.label(value) for search, value in zip(searches, found, strict=True) if value is not None]
    checked = pd.DataFrame()
    if labels:
        changes = {"strategies": labels, "metrics": [metric, *config.metrics], "seed": (config.seed + 1) % 2**32}
        checked = _run(config, as_path(out) / "check", metric, quiet, report=True, **changes)
    outcomes = [_outcome(search, value, tried, checked, goal) for search, value in zip(searches, found, strict=True)]
    table = pd.DataFrame(outcomes).assign(metric=metric)
    write_text(as_path(out) / "calibration.csv", to_csv(table))
    return table


def _check_request(config: Config, metric: str, description: Metric, target: float | None, rounds: int) -> None:
    if len(config.model) > 1 or len(config.variants) > 1:
        raise ExperimentError("calibrate takes one model and one variant of the prompts")
    if target is None and (config.data.prompt_tokens is None or metric in _WITHOUT_HUMAN_VALUE):
        raise ExperimentError(f"there is no human {metric} to aim for. Give --target, or set data.prompt_tokens")
    if rounds < 1 or not (target is None or description.bounds[0] <= target <= description.bounds[1]):
        raise ExperimentError(f"rounds must be 1 or more, and a target for {metric} within {description.bounds}")


def _run(config: Config, out: Path, metric: str, quiet: bool, report: bool = False, **changes: Any) -> pd.DataFrame:
    """Run the config with `changes`. Return `metric` by strategy, under the first separate scorer if it has one."""
    changed = config.changed(published=None, **changes)
    rows = run(changed, out, report=report, quiet=quiet).metrics
    rows = rows[rows["metric"] == metric]
    scorers = rows["scorer"].unique()  # the model itself comes first
    rows = rows[rows["scorer"] == scorers[1 if len(scorers) > 1 and config.scorer[0] not in config.model else 0]]
    # The run may have shortened the path of a draft or amateur model in a label.
    labels = iter(cell.label for cell in changed.cells)
    return rows.set_axis([HUMAN if label == HUMAN else next(labels) for label in rows["strategy"]])


def _human_value(rows: pd.DataFrame, metric: str) -> _Value:
    human: Any = rows.loc[HUMAN]
    if pd.isna(human["value"]):
        raise ExperimentError(f"the human text has no {metric} ({human['note']}). Give --target")
    return _Value.of(human)


def _outcome(
    search: ParameterSearch, found: Any, tried: pd.DataFrame, checked: pd.DataFrame, goal: _Value
) -> dict[str, Any]:
    """One row of `calibration.csv`."""
    if found is None:
        seen = tried["value"][search.labels]
        note = f"the target is out of reach: the values run from {seen.min():.4g} to {seen.max():.4g}. Widen the list"
        label, reached = None, _Value()
    else:
        label, note = search.label(found), ""
        reached = _Value.of(checked.loc[label])
    return {
        "searched": search.expression,
        "strategy": label,
        "parameter": math.nan if found is None else found,
        **reached._asdict(),
        "target": goal.value,
        "target_low": goal.ci_low,
        "target_high": goal.ci_high,
        "matched": bool(reached.ci_low <= goal.ci_high and goal.ci_low <= reached.ci_high),
        "note": note,
    }


def calibration_layout(table: pd.DataFrame, config: Config) -> TextTable:
    style, rows = vars(find_metric(table["metric"].iloc[0], config.loaded_plugins.metrics)[1]), []
    for row in table.to_dict("records"):
        is_exact = row["target_low"] == row["target_high"]
        value = Entry(number(row["value"], style), bounds(row["ci_low"], row["ci_high"], style))
        target = Entry(
            number(row["target"], style), "" if is_exact else bounds(row["target_low"], row["target_high"], style)
        )
        found = Entry("none" if row["note"] else row["strategy"])
        rows.append([Entry(row["searched"]), found, value, target, Entry("yes" if row["matched"] else "no")])
    notes = ["Values are from a seed that the search did not see. A match means that the 95% intervals overlap."]
    notes += [f"{row.searched!s}: {row.note!s}" for row in table.itertuples() if row.note]
    return TextTable("", ["Searched", "Found", heading(style), "Target", "Match"], 2, rows, notes)
