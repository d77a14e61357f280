"""Each metric over a grid of two parameters, such as temperature and top-p."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors, ticker
from matplotlib.axes import Axes

from analysis.figures import style
from analysis.figures.style import CaptionedFigure
from analysis.figures.values import shown
from analysis.runs.results import Results
from analysis.tables.layout import heading, scaled
from analysis.tables.pivot import parameter

_MOST_MAPS = 8
_MOST_ANNOTATED = 12  # values along a side


def heat_maps(results: Results) -> Iterator[CaptionedFigure]:
    grids = list(itertools.islice(_grids(results), _MOST_MAPS + 1))
    everything = pd.concat([rows for _, _, rows in grids[:_MOST_MAPS]]) if grids else pd.DataFrame()
    for number, (name, sides, rows) in enumerate(grids[:_MOST_MAPS], 1):
        measures = [group for _, group in rows.groupby("measure", sort=False)]
        down, across = (rows[side].nunique() for side in sides)
        columns = 3 if across <= 4 and len(measures) != 4 else 2
        figure, panels = style.panels(len(measures), columns, 1.3 + 0.15 * min(down, 12))
        centred = [_draw(axes, results, group, sides, everything) for axes, group in zip(panels, measures, strict=True)]
        caption = f"{name}."
        if len(grids) > 1:
            figure.suptitle(style.label(name, 100), size=9)
            caption += " A metric has the same scale in all heat maps."
        if any(centred):
            caption += " White is the human value, red is above it and blue below."
        if number == _MOST_MAPS < len(grids):
            caption += " Further grids are in the table only."
        yield CaptionedFigure(f"heat-map-{number}", figure, caption)


def _grids(results: Results) -> Iterator[tuple[str, list[str], pd.DataFrame]]:
    """Each family's two parameters with the most values, at every setting of its others."""
    arm = results.group_keys
    for _, family in shown(results).groupby([*arm, ".family"], sort=False):
        varied = [f".{name}" for name in results.parameters if family[f".{name}"].nunique() > 1]
        sides = sorted(varied, key=lambda name: (name not in (".temperature", ".top_p"), -family[name].nunique()))[:2]
        if len(sides) < 2:
            continue
        sides.sort(key=lambda name: name != ".temperature")
        rest = [name for name in varied if name not in sides]
        for _, grid in family.groupby([".family", *rest], sort=False):
            first = grid.iloc[0]
            fixed = [
                *results.labels(first, arm),
                first[".family"],
                *(f"{name[1:]}={parameter(first[name])}" for name in rest),
            ]
            if all(grid[side].nunique() > 1 for side in sides):
                yield ", ".join(map(results.name, fixed)), sides, grid


def _draw(axes: Axes, results: Results, rows: pd.DataFrame, sides: list[str], everything: pd.DataFrame) -> bool:
    """The scale spans the rows of all maps, `everything`. Return whether it is centred on a human value."""
    first, grid = rows.iloc[0], rows.pivot_table("value", index=sides[0], columns=sides[1])
    human = results.human_for(first)
    centre = math.nan if human is None else scaled(human["value"], first)
    scale: Any = np.log if first["metric"] == "perplexity" else np.asarray
    heights, text = scale(grid.to_numpy()), heading(first)
    others = everything[everything["measure"] == first["measure"]]
    norm = colors.Normalize(*scale([others["value"].min(), others["value"].max()]))
    if centred := not math.isnan(centre):
        centres = [
            scaled(results.target(row), first) if pd.isna(first["ideal"]) else centre
            for row in others.to_dict("records")
        ]
        norm = colors.CenteredNorm(
            float(scale(centre)), np.nanmax(np.abs(scale(others["value"]) - scale(centres))) or 1
        )
        text += f" (human {_short(centre)})"
    mesh = axes.pcolormesh(heights, cmap="RdBu_r" if centred else "cividis", norm=norm)
    axes.set(title=style.title(text, 32), ylabel=results.name(sides[0][1:]), xlabel=results.name(sides[1][1:]))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=7)
    for axis, values in ((axes.yaxis, grid.index), (axes.xaxis, grid.columns)):
        step = math.ceil(len(values) / _MOST_ANNOTATED)
        axis.set_ticks(np.arange(len(values))[::step] + 0.5, [style.label(parameter(v), 12) for v in values[::step]])
    if sum(len(parameter(value)) + 1 for value in grid.columns) > 30:
        axes.tick_params(axis="x", labelrotation=90)
    if max(grid.shape) > _MOST_ANNOTATED:
        bar = axes.figure.colorbar(mesh, ax=axes)
        if np.nanmin(heights) < np.nanmax(heights):
            bar.ax.set_ylim(np.nanmin(heights), np.nanmax(heights))
        bar.formatter = ticker.FuncFormatter(lambda y, _: _short(math.exp(y) if scale is np.log else y))
        return centred
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        if not math.isnan(value):
            dark = np.dot(mesh.to_rgba(heights[row, column])[:3], [0.3, 0.59, 0.11]) < 0.5
            look: dict[str, Any] = {"color": "white" if dark else "#111111", "size": 7 if grid.shape[1] < 8 else 5}
            axes.text(column + 0.5, row + 0.5, _short(value), ha="center", va="center", in_layout=False, **look)
    return centred


def _short(value: float) -> str:
    """In about four characters."""
    if (size := abs(value)) >= 9999.5:
        return f"{value / 1000:.0f}k"
    decimals = sum(size < limit for limit in (1, 10, 100))
    return f"{value:.{decimals}f}" if size else "0"
