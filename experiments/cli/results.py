"""The commands that read run folders. They load no model and no plug-in."""

import enum
import sys
from typing import Annotated

import typer

from experiments.cli.common import Format, Metrics, explained, listed, show

Folders = Annotated[list[str], typer.Argument(metavar="DIR...", help="Run folders, or their URLs.")]
Form = Annotated[Format, typer.Option("--format", help="CSV holds all digits, and rates as fractions.")]


class Part(enum.StrEnum):
    differences = enum.auto()
    frontier = enum.auto()
    best_of_n = "best-of-n"


def table(
    folders: Folders,
    form: Form = Format.terminal,
    metrics: Metrics = None,
    pivot: Annotated[
        str | None, typer.Option(metavar="ROWS,COLUMNS", help="Two parameters, like temperature,top_p.")
    ] = None,
    intervals: Annotated[bool, typer.Option(help="Show the 95% intervals.")] = True,
) -> None:
    """Print the table of one or more runs."""
    with explained(resumable=False):
        from analysis.runs.results import Results
        from analysis.tables import study
        from analysis.text.csv_files import to_csv

        results, axes = Results.load(folders).only(listed(metrics)), listed(pivot)
        if form == Format.csv:
            frame = study.pivot_frame(results, axes, intervals) if axes else study.wide_frame(results, intervals)
            _print_csv(to_csv(frame), results.warnings)
        elif axes:
            show(*study.pivot_layouts(results, axes, intervals), form=form)
        else:
            show(study.wide_layout(results, intervals), form=form)


def compare(
    folders: Folders,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL",
            help="A strategy, or variant=NAME, model=NAME or run=NAME.  [default: human, or else the first strategy]",
        ),
    ] = None,
    metrics: Metrics = None,
    quality: Annotated[str | None, typer.Option(metavar="METRIC", help="One axis of the frontier.")] = None,
    diversity: Annotated[str | None, typer.Option(metavar="METRIC", help="Its other axis.")] = None,
    objective: Annotated[str | None, typer.Option(metavar="METRIC", help="What best-of-N tunes for.")] = None,
    only: Annotated[
        Part | None, typer.Option(help="One of the three tables. CSV holds one, by default the first.")
    ] = None,
    form: Form = Format.terminal,
) -> None:
    """Test strategies against a baseline, find the frontier, and compare families at equal tuning budgets."""
    with explained(resumable=False):
        from analysis.comparing.comparison import compare_results
        from analysis.runs.results import Results
        from analysis.tables.comparisons import comparison_layouts
        from analysis.text.csv_files import to_csv

        results = Results.load(folders)
        if baseline and baseline not in set(results.cells["strategy"]):
            baseline = _canonical(baseline)
        comparison = compare_results(results, baseline, listed(metrics), quality, diversity, objective)
        names = [part.name for part in ([only] if only else Part)]
        if form == Format.csv:
            _print_csv(to_csv(getattr(comparison, names[0])), results.warnings)
        else:
            tables = comparison_layouts(results, comparison)
            show(*(tables[name] for name in names), form=form)


def report(
    folders: Folders,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="The page.  [default: the first DIR/report.html]")
    ] = None,
) -> None:
    """Write one page of tables, figures and samples, and the figures as PDF and PNG."""
    with explained(resumable=False):
        import analysis

        print(analysis.report(folders, out))


def _print_csv(text: str, warnings: list[str]) -> None:
    from analysis.text.plain_text import one_line

    print(text, end="")
    for warning in warnings:
        print(one_line(warning), file=sys.stderr)


def _canonical(baseline: str) -> str:
    """`temperature(1)` names the cell `temperature(1.0)`."""
    import decoding

    try:
        (cell,) = decoding.parse(baseline)
    except ValueError:
        return baseline
    return cell.label
