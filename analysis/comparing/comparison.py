"""Compares the cells of one or more runs: tests, the frontier, families at equal tuning, and methods at equal cost."""

import dataclasses
from collections.abc import Iterable, Mapping

import pandas as pd

from analysis.comparing.best_of_n import best_of_n, default_objective
from analysis.comparing.budgets import at_budget
from analysis.comparing.differences import COLUMNS, differences, tasks_with_baseline
from analysis.comparing.frontier import axes, frontier
from analysis.errors import AnalysisError
from analysis.runs.comparability import UNLIKE_PROMPTS
from analysis.runs.files import Place
from analysis.runs.results import Folders
from analysis.runs.tasks import ByTask, having, load_results, refuse_unknown_metrics, stacked, tagged


@dataclasses.dataclass(frozen=True)
class Comparison:
    differences: pd.DataFrame
    """Each cell minus its baseline in each metric: `difference, ci_low, ci_high, p, p_holm, paired`.

    Perplexity is tested as a `ratio`, with `ratio_low` and `ratio_high`. Its difference's interval follows from those.
    """
    frontier: pd.DataFrame
    """Each cell's quality and diversity, and `on_frontier`."""
    best_of_n: pd.DataFrame
    """For each `family` and `budget`, the held-out `value`, and its range over splits, `low` to `high`."""
    warnings: list[str]
    """What makes the cells unlike each other."""
    at_budget: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    """Each `method`'s `value` at a `budget` of tokens, the leader first. One `trails` if shown to be `behind`."""


def compare(
    folders: Folders,
    *,
    baseline: str | None = None,
    metrics: Iterable[str] | None = None,
    quality: str | None = None,
    diversity: str | None = None,
    objective: str | None = None,
    display: Place | None = None,
    budget: float | None = None,
) -> Comparison:
    """Compare the cells of one or more run folders.

    `baseline` is a strategy's label, or `variant=NAME`, `model=NAME` or `run=NAME`; by default the human row, or else
    the first cell. `metrics` are the ones to test. `quality` and `diversity` are the metrics that span the frontier,
    and `objective` the one that families are tuned for. With tasks, each is compared by itself, and the tables have a
    first column `task`. `display` is a file that picks the rows and the columns. `budget` is the `cost` at which
    methods are compared in `quality`.
    """
    tasks = load_results(folders, display)
    return joined(compare_tasks(tasks, baseline, metrics, quality, diversity, objective, budget), tasks)


def compare_tasks(
    tasks: ByTask,
    baseline: str | None,
    metrics: Iterable[str] | None,
    quality: str | None,
    diversity: str | None,
    objective: str | None,
    budget: float | None,
) -> dict[str, Comparison]:
    """A metric or a baseline that was asked for applies to the tasks that have it."""
    refuse_unknown_metrics(tasks, filter(None, [quality, diversity, objective]))
    to_test = having(tasks, metrics)
    with_baseline = tasks_with_baseline(to_test, baseline)
    comparisons = {}
    for name, results in tasks.items():
        first, second, goal = (
            given if given and results.has(given) else None for given in (quality, diversity, objective)
        )
        lacking = (
            [f"Nothing is tested, since there is no {baseline or results.display.baseline}."]
            if name in to_test.keys() - with_baseline
            else []
        )
        tests = differences(to_test[name], baseline) if name in with_baseline else pd.DataFrame(columns=COLUMNS)
        warnings = [line for line in results.warnings if line != UNLIKE_PROMPTS]
        unpaired = int((~tests["paired"].astype(bool)).sum())
        if unpaired or UNLIKE_PROMPTS in results.warnings:
            sentences = [UNLIKE_PROMPTS]
            sentences += [f"So {unpaired} of the {len(tests)} tests are unpaired."] * bool(unpaired)
            sentences += ["A paired difference is on the prompts that both cells have."] * (unpaired < len(tests))
            warnings.insert(0, " ".join(sentences))
        comparisons[name] = Comparison(
            tests,
            frontier(results, axes(results, first, second)),
            best_of_n(results, goal or default_objective(results)),
            [*warnings, *lacking],
            at_budget(results, None if first == "cost" else first, budget),
        )
    if budget is not None and all(comparison.at_budget.empty for comparison in comparisons.values()):
        raise AnalysisError("a budget needs the metric cost and one of quality. To add one, run again with it")
    return comparisons


def joined(by_task: Mapping[str, Comparison], tasks: ByTask) -> Comparison:
    return Comparison(
        stacked({name: tasks[name].with_settings(comparison.differences) for name, comparison in by_task.items()}),
        stacked({name: tasks[name].with_settings(comparison.frontier) for name, comparison in by_task.items()}),
        stacked({name: comparison.best_of_n for name, comparison in by_task.items()}),
        [line for name, comparison in by_task.items() for line in tagged(name, comparison.warnings)],
        stacked({name: comparison.at_budget for name, comparison in by_task.items()}),
    )
