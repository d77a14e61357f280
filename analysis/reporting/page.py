"""Puts the report together."""

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from analysis.comparing.differences import tests_by_task
from analysis.figures import style
from analysis.figures.palette import Palette
from analysis.figures.style import CaptionedFigure
from analysis.keys import HUMAN
from analysis.measuring.measurement import Measurements
from analysis.metrics.definitions import meaning
from analysis.reporting import samples
from analysis.reporting.findings import findings
from analysis.reporting.gallery import figures_of
from analysis.reporting.methods import methods, use_of
from analysis.reporting.place import ReportPlace
from analysis.reporting.unfinished import measured_so_far
from analysis.runs import schema
from analysis.runs.display import Display
from analysis.runs.files import Place, atomic, read_parquet
from analysis.runs.report_files import replace_files
from analysis.runs.results import Folders, Results, Run
from analysis.runs.tasks import ByTask, displayed, open_runs, paths_of
from analysis.tables.entries import aim
from analysis.tables.latex import floating
from analysis.tables.layout import heading
from analysis.tables.study import table_frame, wide_layout
from analysis.text.csv_files import to_csv
from analysis.text.plain_text import printable

Files = dict[str, bytes]
"""What goes beside the page, by name."""

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


def write_report(folders: Folders, out: Place | None, baseline: str | None, display: Place | None) -> Path:
    runs, paths = open_runs(folders), paths_of(folders)
    place, chosen = ReportPlace.of(paths, out), Display.find(display, paths)
    measured = {run.folder.path: found for of_task in runs.values() for run in of_task if (found := _measured(run))}
    tasks = {}
    for name, of_task in runs.items():
        if begun := [run for run in of_task if run.folder.path in measured]:
            tasks[name] = Results.of(begun, [measured[run.folder.path].estimates for run in begun])
    content: dict[str, Any] = {
        "title": ", ".join(dict.fromkeys(run.name for of_task in runs.values() for run in of_task)),
        "runs": [_provenance(run, task) for task, of_task in runs.items() for run in of_task],
        "table": None,
        "sections": [],
        "texts": None,
        "folder": place.files.name,
    }
    files: Files = {}
    if tasks:
        palette, tasks = Palette(tasks.values()), displayed(tasks, chosen)
        content |= _results(tasks, baseline, files) | {"palette": palette, "sections": _sections(tasks, palette, files)}
        content["texts"] = samples.browsed(tasks, palette, {path: found.texts for path, found in measured.items()})
    content["not_saved"] = replace_files(place.files, place.page, files)
    place.page.parent.mkdir(parents=True, exist_ok=True)
    with atomic(place.page) as file:
        file.write(_PAGES.get_template("report.html").render(content).encode())
    return place.page


def _measured(run: Run) -> Measurements | None:
    if not run.folder.is_finished:
        return measured_so_far(run)
    return Measurements(run.folder.estimates(), read_parquet(run.folder.path / schema.TEXT_METRICS).to_pandas())


def _results(tasks: ByTask, baseline: str | None, files: Files) -> dict[str, Any]:
    """The findings, the table and the methods."""
    tests = tests_by_task(tasks, baseline)
    table, described = wide_layout(tasks, baseline=baseline, with_tests=True), methods(tasks, tests)
    files["table.tex"] = floating(table, "tab:decoding").encode()
    files["methods.tex"], files["methods.bib"] = described.latex.encode(), described.bibtex.encode()
    explained = {}
    for task, results in tasks.items():
        for _, rows in results.estimates.groupby("measure", sort=False):
            explained[results.name(task), heading(rows.iloc[0])] = aim(results, rows), meaning(rows.iloc[0])
    first = next(iter(tasks.values()))
    return {
        "table": table,
        "copies": {
            "LaTeX": files["table.tex"].decode(),
            "Markdown": table.markdown(),
            "CSV": to_csv(table_frame(tasks, None, "intervals")),
        },
        "explained": explained,
        "human": first.name(HUMAN),
        "strategies": {first.name(label): label for results in tasks.values() for label in results.cells["strategy"]},
        "findings": {results.name(task): findings(results, tests[task]) for task, results in tasks.items()},
        "warnings": [line for results in tasks.values() for line in results.warnings],
        "methods": described,
    }


def _sections(tasks: ByTask, palette: Palette, files: Files) -> list[tuple[str, list[dict[str, str]]]]:
    """The figures by their kind, or else by their task."""
    sections: list[tuple[str, list[dict[str, str]]]] = []
    for task, results in tasks.items():
        with style.styled():
            drawn = {kind: _saved(figures, task, files) for kind, figures in figures_of(results, palette).items()}
        every = [figure for of_kind in drawn.values() for figure in of_kind]
        sections += [(results.name(task), every)] if task else drawn.items()
    return [(name, figures) for name, figures in sections if figures]


def _saved(figures: Iterable[CaptionedFigure], task: str, files: Files) -> list[dict[str, str]]:
    drawn = []
    for name, figure, caption in figures:
        stem = "/".join(filter(None, [task, re.sub(r"[^\w.-]", "_", name)]))
        saved = style.files(figure)
        files.update({f"{stem}.{kind}": content for kind, content in saved.items()})
        pdf = base64.b64encode(saved["pdf"]).decode()
        drawn.append({"svg": style.svg(figure), "caption": caption, "file": stem, "pdf": pdf})
    return drawn


def _provenance(run: Run, task: str) -> dict[str, Any]:
    manifest = run.manifest
    models = manifest["models"] | manifest.get("helpers", {}) | manifest["scorers"]
    facts: list[tuple[str, Sequence[Any]]] = [
        ("Started", [manifest["started"]]),
        ("Models", [_model(name, model) for name, model in models.items()]),
        ("Learned scorers", [f"{name}, {identity[:12]}" for name, identity in manifest.get("learned", {}).items()]),
        ("Files", manifest.get("files", [])),
        ("Prompts", [_prompts(arm) for arm in manifest.get("prompts", ())]),
        ("Grader", list(filter(None, [manifest["measuring"].get("grader")]))),
        ("Devices", [" ".join(dict.fromkeys(used["device"].values())) for used in manifest["environments"]]),
        ("Packages", [", ".join(map(" ".join, used["packages"].items())) for used in manifest["environments"]]),
    ]
    return {
        "name": f"{run.name}, {task}" if task else run.name,
        "is_finished": run.folder.is_finished,
        "facts": [(name, list(dict.fromkeys(lines))) for name, lines in facts if lines],
        "config": run.folder.config_text(),
    }


def _model(name: str, model: dict[str, Any]) -> str:
    use = use_of(model)
    if base := model.get("base"):
        use += f", a LoRA adapter on {Path(base['model']).name if base['commit'] is None else base['model']}"
    return f"{name}, {use}" + (f", commit {model['commit'][:12]}" if model["commit"] else "")


def _prompts(arm: dict[str, Any]) -> str:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in arm["dropped"].items())
    counted = f"{arm['count']:,} for {arm['model']}, {arm['variant']}"
    return f"{counted}; dropped: {dropped}" if dropped else counted
