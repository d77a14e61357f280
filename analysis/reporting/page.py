"""Puts the report together."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from analysis.comparing import best_of_n, frontier
from analysis.figures import heat_maps, style, tokens, tradeoffs, values
from analysis.figures.style import CaptionedFigure
from analysis.keys import ARM, HUMAN, KEY
from analysis.reporting import leaders, samples
from analysis.reporting.unfinished import estimates_so_far
from analysis.runs import schema
from analysis.runs.files import Place, as_path, atomic, remove_figures
from analysis.runs.results import Folders, Results, Run
from analysis.tables.study import wide_layout
from analysis.text.plain_text import printable

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


def write_report(folders: Folders, out: Place | None) -> Path:
    runs = Run.open_all(folders)
    path = as_path(out) if out else runs[0].folder.path / schema.REPORT
    figures = path.with_name(schema.FIGURES if path.name == schema.REPORT else f"{path.stem}-figures")
    found = [(run, run.folder.estimates() if run.folder.is_finished else estimates_so_far(run)) for run in runs]
    measured = [(run, estimates) for run, estimates in found if estimates is not None]
    content: dict[str, Any] = {"runs": [_provenance(run) for run in runs], "table": None, "sections": []}
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_figures(figures)
    if measured:
        with style.styled():
            content |= _findings(Results.of(*zip(*measured, strict=True)), figures)
    page = _PAGES.get_template("report.html").render(content)
    with atomic(path) as file:
        file.write(page.encode())
    return path


def _findings(results: Results, figures: Path) -> dict[str, Any]:
    def saved(captioned: Iterable[CaptionedFigure]) -> list[dict[str, str]]:
        drawn = []
        for name, figure, caption in captioned:
            stem = figures / re.sub(r"[^\w.-]", "_", name)
            style.save(figure, stem)
            drawn.append({"svg": style.svg(figure), "caption": caption, "file": f"{figures.name}/{stem.name}"})
        return drawn

    points = frontier.frontier(results, frontier.axes(results, None, None))
    curves = best_of_n.best_of_n(results, best_of_n.default_objective(results))
    cells = _featured_rows(results)
    sections = {
        "At a glance": saved(values.by_cell(results)),
        "Heat maps": saved(heat_maps.heat_maps(results)),
        "By parameter": saved(values.curves(results)),
        "Trade-offs": saved([*tradeoffs.frontier(results, points), *tradeoffs.best_of_n(results, curves)]),
        "Tokens": saved([*tokens.rank_frequency(cells), *tokens.token_probability(cells)]),
    }
    browsed = samples.browser_data(results)
    return {
        "table": wide_layout(results),
        "has_humans": HUMAN in set(results.cells["strategy"]),
        "leaders": leaders.leaders(results),
        "sections": [(name, drawn) for name, drawn in sections.items() if drawn],
        "samples": samples.script_json(browsed),
        "shown": sum(len(prompt["texts"]) for prompt in browsed["prompts"]),
        "texts": int(results.estimates.drop_duplicates(KEY)["texts"].sum()),
    }


def _featured_rows(results: Results) -> dict[str, pd.DataFrame]:
    """The rows of the few cells that the token figures show, by their labels."""
    featured = leaders.featured(results)
    arm = {key: [featured[key].iloc[0]] for key in ARM}
    by_label = {}
    for run in results.runs:
        cells = featured[featured["run"] == run.name]
        if cells.empty:
            continue
        rows = run.folder.rows(["tokens", "finish_reason", "logprobs"], None, **arm, strategy=list(cells["strategy"]))
        for cell in cells.to_dict("records"):
            by_label[results.label(cell)] = rows[rows["strategy"] == cell["strategy"]]
    return by_label


def _provenance(run: Run) -> dict[str, Any]:
    manifest = run.manifest
    models = manifest["models"] | manifest.get("helpers", {}) | manifest["scorers"]
    facts: list[tuple[str, Sequence[Any]]] = [
        ("Started", [manifest["started"]]),
        ("Models", [_model(name, model) for name, model in models.items()]),
        ("Files", manifest.get("files", [])),
        ("Prompts", [_prompts(arm) for arm in manifest.get("prompts", ())]),
        ("Devices", [" ".join(dict.fromkeys(used["device"].values())) for used in manifest["environments"]]),
        ("Packages", [", ".join(map(" ".join, used["packages"].items())) for used in manifest["environments"]]),
    ]
    return {
        "name": run.name,
        "is_finished": run.folder.is_finished,
        "facts": [(name, list(dict.fromkeys(lines))) for name, lines in facts if lines],
        "config": run.folder.config_text(),
    }


def _model(name: str, model: dict[str, Any]) -> str:
    use = model["dtype"] if "weights" in model else "as a tokenizer"
    return f"{name}, {use}" + (f", commit {model['commit'][:12]}" if model["commit"] else "")


def _prompts(arm: dict[str, Any]) -> str:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in arm["dropped"].items())
    counted = f"{arm['count']:,} for {arm['model']}, {arm['variant']}"
    return f"{counted}; dropped: {dropped}" if dropped else counted
