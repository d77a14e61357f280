"""The commands that read run folders. They load no model and no plug-in."""

import enum
import itertools
import sys
from typing import Annotated

import typer

from experiments.cli.common import Format, Metrics, explained, listed, show
from experiments.errors import ExperimentError

Folders = Annotated[list[str], typer.Argument(metavar="DIR...", help="Run folders, or their URLs.")]
Form = Annotated[Format, typer.Option("--format", help="CSV holds all digits, and rates as fractions.")]
Baseline = Annotated[
    str | None,
    typer.Option(
        metavar="LABEL",
        help="A strategy, or variant=NAME, model=NAME or run=NAME.  [default: human, or else the first cell]",
    ),
]
DisplayFile = Annotated[
    str | None,
    typer.Option("--display", metavar="FILE", help="Your names, rows and columns.  [default: DIR/display.yaml]"),
]


class Part(enum.StrEnum):
    differences = enum.auto()
    frontier = enum.auto()
    best_of_n = "best-of-n"
    at_budget = "at-budget"


def table(
    folders: Folders,
    form: Form = Format.terminal,
    metrics: Metrics = None,
    pivot: Annotated[
        str | None, typer.Option(metavar="ROWS,COLUMNS", help="Two parameters, like temperature,top_p.")
    ] = None,
    intervals: Annotated[bool, typer.Option(help="Show the 95% intervals.")] = True,
    spread: Annotated[
        bool, typer.Option("--spread", help="Show the mean and the standard deviation over the samples instead.")
    ] = False,
    baseline: Baseline = None,
    display: DisplayFile = None,
) -> None:
    """Print the table of one or more runs."""
    with explained(resumable=False):
        from analysis.runs.tasks import tagged
        from analysis.tables import study
        from analysis.tables.entries import errors_of
        from analysis.tables.pivot import on_a_grid, pivot_layouts
        from analysis.text.csv_files import to_csv

        tasks, axes = study.results_to_show(folders, listed(metrics), spread, display), listed(pivot)
        errors = errors_of(intervals, spread)
        if baseline and (axes or form == Format.csv):
            raise ExperimentError(
                "a pivot and CSV have no marks, so leave out --baseline. decodelab compare has the tests"
            )
        if form == Format.csv:
            warnings = [line for name, results in tasks.items() for line in tagged(name, results.warnings)]
            print_csv(to_csv(study.table_frame(tasks, axes, errors)), warnings)
        elif axes:
            by_task = (pivot_layouts(results, axes, errors, name) for name, results in on_a_grid(tasks, axes).items())
            show(*itertools.chain(*by_task), form=form)
        else:
            show(study.wide_layout(tasks, errors, baseline, with_tests=form == Format.latex), form=form)


def compare(
    folders: Folders,
    baseline: Baseline = None,
    metrics: Metrics = None,
    quality: Annotated[
        str | None, typer.Option(metavar="METRIC", help="One axis of the frontier, and the aim at equal cost.")
    ] = None,
    diversity: Annotated[str | None, typer.Option(metavar="METRIC", help="Its other axis.")] = None,
    objective: Annotated[str | None, typer.Option(metavar="METRIC", help="What best-of-N tunes for.")] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="TOKENS", help="The cost at which methods are compared.  [default: the most that all reach]"
        ),
    ] = None,
    only: Annotated[
        Part | None, typer.Option(help="One of the tables. CSV holds the first, or that of --budget.")
    ] = None,
    form: Form = Format.terminal,
    display: DisplayFile = None,
) -> None:
    """Test strategies against a baseline, find the frontier, and compare methods at equal tuning and equal cost."""
    with explained(resumable=False):
        from analysis.comparing.comparison import compare_tasks, joined
        from analysis.comparing.differences import has_baseline
        from analysis.runs.tasks import load_results
        from analysis.tables.comparisons import comparison_layouts
        from analysis.text.csv_files import to_csv

        tasks = load_results(folders, display)
        if baseline and not any(has_baseline(results, baseline) for results in tasks.values()):
            baseline = _canonical(baseline)
        by_task = compare_tasks(tasks, baseline, listed(metrics), quality, diversity, objective, budget)
        has_costs = any(len(comparison.at_budget) for comparison in by_task.values())
        names = [only.name] if only else [part.name for part in Part if has_costs or part != Part.at_budget]
        if form == Format.csv:
            whole = joined(by_task, tasks)
            print_csv(to_csv(getattr(whole, names[-1 if budget else 0])), whole.warnings)
        else:
            layouts = [comparison_layouts(tasks[task], comparison, task) for task, comparison in by_task.items()]
            show(*(tables[name] for tables in layouts for name in names), form=form)


def report(
    folders: Folders,
    out: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="An .html file, or a folder.  [default: in DIR, or beside several]"),
    ] = None,
    baseline: Baseline = None,
    display: DisplayFile = None,
) -> None:
    """Write one page of findings, tables, figures and texts, and beside it the files for a paper."""
    with explained(resumable=False):
        import analysis

        print(analysis.report(folders, out, baseline=baseline, display=display))


def print_csv(text: str, warnings: list[str]) -> None:
    from analysis.text.plain_text import one_line

    print(text, end="")
    for warning in warnings:
        print(one_line(warning), file=sys.stderr)


def _canonical(baseline: str) -> str:
    """`top_p(p=0.9)` names the cell `top_p(0.9)`."""
    import decoding

    try:
        (cell,) = decoding.parse(baseline)
    except ValueError:
        return baseline
    return cell.label
