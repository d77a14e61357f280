"""Compares the cells of one or more runs: tests, the frontier, and families at equal tuning budgets."""

import dataclasses
from collections.abc import Iterable

import pandas as pd

from analysis.comparing.best_of_n import best_of_n, default_objective
from analysis.comparing.differences import differences
from analysis.comparing.frontier import axes, frontier
from analysis.runs.results import Folders, Results


@dataclasses.dataclass(frozen=True)
class Comparison:
    differences: pd.DataFrame
    """Each cell minus its baseline in each metric: `difference, ci_low, ci_high, p, p_holm, paired`."""
    frontier: pd.DataFrame
    """Each cell's quality and diversity, and `on_frontier`."""
    best_of_n: pd.DataFrame
    """For each `family` and `budget`, the held-out `value`, and its range over splits, `low` to `high`."""
    warnings: list[str]
    """What makes the cells unlike each other."""


def compare(
    folders: Folders,
    *,
    baseline: str | None = None,
    metrics: Iterable[str] | None = None,
    quality: str | None = None,
    diversity: str | None = None,
    objective: str | None = None,
) -> Comparison:
    """Compare the cells of one or more run folders.

    `baseline` is a strategy's label, or `variant=NAME`, `model=NAME` or `run=NAME`; by default the human row, or else
    the first cell. `metrics` are the ones to test. `quality` and `diversity` are the metrics that span the frontier,
    and `objective` the one that families are tuned for.
    """
    return compare_results(Results.load(folders), baseline, metrics, quality, diversity, objective)


def compare_results(
    results: Results,
    baseline: str | None,
    metrics: Iterable[str] | None,
    quality: str | None,
    diversity: str | None,
    objective: str | None,
) -> Comparison:
    return Comparison(
        differences(results.only(metrics), baseline),
        frontier(results, axes(results, quality, diversity)),
        best_of_n(results, objective or default_objective(results)),
        results.warnings,
    )
