"""Each metric by cell, and against each parameter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from analysis.figures import style
from analysis.figures.palette import Palette
from analysis.figures.style import CaptionedFigure
from analysis.keys import ARM, HUMAN, KEY
from analysis.runs.results import Results
from analysis.tables.entries import aim
from analysis.tables.layout import heading
from analysis.tables.pivot import parameter

_MOST_CELLS = 24
_MOST_LINES = 10
WIDE = ("perplexity", "kept_size", "cost")  # these may span orders of magnitude


def shown(results: Results) -> pd.DataFrame:
    """The estimates that have a value, with percentages scaled as in tables.

    The cell's family and parameters are added with a dot before their names, which keeps them apart from other columns.
    """
    rows = results.estimates.dropna(subset="value")
    scale = np.where(rows["is_percent"], 100, 1)
    rows = rows.assign(**{column: rows[column] * scale for column in ("value", "ci_low", "ci_high")})
    return rows.merge(results.cells.rename(columns=lambda name: name if name in KEY else f".{name}"), on=KEY)


def by_cell(results: Results, palette: Palette) -> Iterator[CaptionedFigure]:
    rows = shown(results)
    if rows.empty or len(results.cells) > _MOST_CELLS:
        return
    labels = [results.brief_label(cell) for cell in results.cells.to_dict("records")]
    measures = [of_measure for _, of_measure in rows.groupby("measure", sort=False)]
    columns = 5 if max(map(len, labels)) < 45 else 3
    figure, panels = style.panels(len(measures), columns, 0.75 + 0.2 * len(labels), sharey=True)
    for axes, of_measure in zip(panels, measures, strict=True):
        for row in of_measure.to_dict("records"):
            place, colour = labels.index(results.brief_label(row)), palette.colour(row["strategy"])
            axes.plot([row["ci_low"], row["ci_high"]], [place] * 2, color=colour)
            axes.plot(row["value"], place, **palette.look(row))
        for value in of_measure["value"][of_measure["strategy"] == HUMAN].unique():
            axes.axvline(value, **style.HUMAN_LINE, zorder=0)
        axes.set_title(style.title(heading(of_measure.iloc[0]), 16))
        axes.set_xlabel(aim(results, of_measure).replace("human is better", "human"), size=7)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(3))
        style.logarithmic(
            axes, "x", of_measure["value"].to_numpy() if of_measure["metric"].iloc[0] in WIDE else [], most=3
        )
        axes.grid(axis="y", color="0.5", alpha=0.15)
    panels[0].set_yticks(range(len(labels)), style.labels(labels, 44))
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    yield CaptionedFigure("values", figure, "Each value with its 95% interval." + _human_note(rows))


def curves(results: Results, palette: Palette) -> Iterator[CaptionedFigure]:
    """A figure for each parameter that varies while the others stay."""
    rows = shown(results)
    for name in results.parameters:
        if not pd.api.types.is_numeric_dtype(results.cells[name]):
            continue
        varied = rows.dropna(subset=f".{name}")
        varied = varied.assign(line=_line_labels(results, varied, name))
        varied = varied[varied.groupby(["line", "measure"])[f".{name}"].transform("nunique") > 1]
        if not varied.empty:
            yield _curves(results, palette, name, varied, rows.merge(_human_keys(results, varied)))


def _human_keys(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Of the human values that the rows are set against."""
    found = (results.human_for(row) for row in rows.drop_duplicates(["run", *ARM, "measure"]).to_dict("records"))
    keys = pd.DataFrame([human for human in found if human is not None], columns=[*KEY, "measure"]).astype(str)
    return keys.drop_duplicates()


def _curves(results: Results, palette: Palette, name: str, rows: pd.DataFrame, humans: pd.DataFrame) -> CaptionedFigure:
    every = rows["line"].unique()
    sizes = rows.groupby("line", sort=False)[f".{name}"].nunique()
    # Of too many lines, those with few points go first.
    lines = every if len(every) <= _MOST_LINES else every[2 * sizes.to_numpy() > sizes.max()]
    lines = lines[np.unique(np.linspace(0, len(lines) - 1, _MOST_LINES).round().astype(int))]
    measures = [of_measure for _, of_measure in rows[rows["line"].isin(lines)].groupby("measure", sort=False)]
    figure, panels = style.panels(len(measures), 2 if len(measures) == 4 else 3, 2.0)
    entries: dict[str, Any] = {}
    shade = min(0.15, 0.4 / len(lines))  # bands that overlap must not hide the lines
    for axes, of_measure in zip(panels, measures, strict=True):
        for line, look in zip(lines, style.looks(len(lines), ordered=True), strict=True):
            if (points := of_measure[of_measure["line"] == line].sort_values(f".{name}")).empty:
                continue
            look |= palette.of_run(points["run"].iloc[0]) if "run" in results.group_keys else {}
            (entries[line],) = axes.plot(points[f".{name}"], points["value"], **look, markersize=3)
            axes.fill_between(
                points[f".{name}"], points["ci_low"], points["ci_high"], color=look["color"], alpha=shade, lw=0
            )
        references = humans[humans["measure"] == of_measure["measure"].iloc[0]].drop_duplicates("value")
        for number, human in enumerate(references.to_dict("records")):
            whose, drawn = results.name(HUMAN), axes.axhline(human["value"], **style.HUMAN_LINE)
            if len(references) > 1:
                whose = results.brief_label(human)
                drawn.set_dashes((2 + 5 * number, 1.5, 1, 1.5))
            entries[whose] = drawn
            if pd.notna(human["ci_low"]):
                axes.axhspan(human["ci_low"], human["ci_high"], color="black", alpha=0.07, lw=0)
        axes.set(title=style.title(heading(of_measure.iloc[0]), 30), xlabel=style.label(results.name(name), 36))
        axes.set_ylabel(aim(results, of_measure), size=7)
        _parameter_axis(axes, of_measure[f".{name}"].to_numpy(), 24 if len(panels) > 2 and len(panels) != 4 else 38)
        style.logarithmic(
            axes, "y", [*of_measure["value"], *references["value"]] if of_measure["metric"].iloc[0] in WIDE else []
        )
    style.legend(figure, entries)
    subset = f" It shows {len(lines)} of {len(every)} lines." if len(lines) < len(every) else ""
    caption = f"Each metric against {results.name(name)}, with 95% bands.{_human_note(humans)}{subset}"
    return CaptionedFigure(f"curves-{name}", figure, caption)


def _line_labels(results: Results, rows: pd.DataFrame, name: str) -> list[str]:
    """What stays fixed along a line: the arm, the family, and those other parameters that differ between lines."""
    others = [other for other in results.parameters if other != name and rows[f".{other}"].nunique() > 1]
    keys, names_family = results.brief(results.group_keys), rows[".family"].nunique() > 1 or not others

    def label(row: Any) -> str:
        parts = [results.name(row[key]) for key in keys]
        if names_family:
            parts.append(results.name(row[".family"]))
        parts += [
            f"{results.name(other)}={parameter(row[f'.{other}'])}" for other in others if pd.notna(row[f".{other}"])
        ]
        return ", ".join(parts)

    return [label(row) for row in rows.to_dict("records")]


def _parameter_axis(axes: Axes, values: np.ndarray, characters: int) -> None:
    """A probability that closes in on 1 gets a logit scale."""
    if values.min() > 0 and 0.995 < values.max() < 1:
        axes.set_xscale("logit")
    else:
        style.logarithmic(axes, "x", values)
    style.ticks_at(axes.xaxis, values, characters)


def _human_note(rows: pd.DataFrame) -> str:
    return " The dashed line is human text." if (rows["strategy"] == HUMAN).any() else ""
