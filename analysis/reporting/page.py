"""Puts the report together."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from analysis.comparing import best_of_n, frontier
from analysis.figures import heat_maps, style, tokens, tradeoffs, values
from analysis.figures.style import Plate
from analysis.keys import CELL, HUMAN
from analysis.reporting import leaders, samples
from analysis.reporting.unfinished import estimates_so_far
from analysis.runs.folder import Place, as_path, read_generations, read_parquet, remove_figures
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
    path = as_path(out) if out else runs[0].folder / "report.html"
    figures = path.with_name("figures" if path.name == "report.html" else f"{path.stem}-figures")
    found = [(run, run.estimates() if run.is_finished else estimates_so_far(run)) for run in runs]
    measured = [(run, own) for run, own in found if own is not None]
    content: dict[str, Any] = {"runs": [_provenance(run) for run in runs], "table": None, "sections": []}
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_figures(figures)
    if measured:
        with style.styled():
            content |= _findings(Results.of(*zip(*measured, strict=True)), figures)
    path.write_text(_PAGES.get_template("report.html").render(content), encoding="utf-8")
    return path


def _findings(results: Results, figures: Path) -> dict[str, Any]:
    def saved(plates: Iterable[Plate]) -> list[dict[str, str]]:
        drawn = []
        for name, figure, caption in plates:
            style.save(figure, stem := figures / re.sub(r"[^\w.-]", "_", name))
            drawn.append({"svg": style.svg(figure), "caption": caption, "file": f"{figures.name}/{stem.name}"})
        return drawn

    points = frontier.frontier(results, frontier.axes(results, None, None))
    curves = best_of_n.best_of_n(results, best_of_n.default_objective(results))
    cells, prompts = _featured_rows(results)
    sections = {
        "At a glance": saved(values.by_cell(results)),
        "Heat maps": saved(heat_maps.heat_maps(results)),
        "By parameter": saved(values.curves(results)),
        "Trade-offs": saved([*tradeoffs.frontier(results, points), *tradeoffs.best_of_n(results, curves)]),
        "Tokens": saved([*tokens.rank_frequency(cells), *tokens.token_probability(cells, prompts)]),
    }
    browsed = samples.browser_data(results)
    return {
        "table": wide_layout(results),
        "has_humans": HUMAN in set(results.cells["strategy"]),
        "leaders": leaders.leaders(results),
        "sections": [(name, own) for name, own in sections.items() if own],
        "samples": samples.script_json(browsed),
        "shown": sum(len(prompt["texts"]) for prompt in browsed["prompts"]),
        "texts": int(results.estimates.drop_duplicates(["run", *CELL])["texts"].sum()),
    }


def _featured_rows(results: Results) -> tuple[dict[str, pd.DataFrame], dict[int, str]]:
    """The generations of a few cells, as far as they were measured, and their prompts."""
    chosen = leaders.featured(results)
    cells: dict[str, pd.DataFrame] = {}
    prompts: dict[int, str] = {}
    arm = {key: [chosen[key].iloc[0]] for key in CELL[:2]}
    columns = ["strategy", "prompt_id", "sample", "tokens", "finish_reason", "logprobs"]
    for run in (run for run in results.runs if run.name in set(chosen["run"])):
        own = chosen[chosen["run"] == run.name]
        listed = read_parquet(run.folder / "prompts.parquet", ["prompt_id", "prompt"], **arm).to_pandas()
        prompts |= (wanted := dict(listed.to_numpy().tolist()))
        rows = read_generations(run.folder, columns, **arm, strategy=own["strategy"].tolist(), prompt_id=list(wanted))
        rows = rows[rows["sample"] < run.manifest["measuring"].get("samples", float("inf"))]
        cells |= {results.label(cell): rows[rows["strategy"] == cell["strategy"]] for cell in own.to_dict("records")}
    return cells, prompts


def _provenance(run: Run) -> dict[str, Any]:
    manifest = run.manifest
    models = manifest["models"] | manifest.get("helpers", {}) | manifest["scorers"]
    facts: list[tuple[str, Sequence[Any]]] = [
        ("Started", [manifest["started"]]),
        ("Models", [_model(name, model) for name, model in models.items()]),
        ("Files", manifest.get("files", [])),
        ("Prompts", [_prompts(arm) for arm in manifest.get("prompts", ())]),
        ("Devices", [" ".join(dict.fromkeys(own["device"].values())) for own in manifest["environments"]]),
        ("Packages", [", ".join(map(" ".join, own["packages"].items())) for own in manifest["environments"]]),
    ]
    return {
        "name": run.name,
        "is_finished": run.is_finished,
        "facts": [(name, list(dict.fromkeys(lines))) for name, lines in facts if lines],
        "config": (run.folder / "config.yaml").read_text(encoding="utf-8"),
    }


def _model(name: str, model: dict[str, Any]) -> str:
    use = model["dtype"] if "weights" in model else "as a tokenizer"
    return f"{name}, {use}" + (f", commit {model['commit'][:12]}" if model["commit"] else "")


def _prompts(arm: dict[str, Any]) -> str:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in arm["dropped"].items())
    return f"{arm['count']:,} for {arm['model']}, {arm['variant']}" + f"; dropped: {dropped}" * bool(dropped)
