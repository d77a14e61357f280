"""Which figures a report has."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.comparing import best_of_n, budgets, frontier
from analysis.figures import heat_maps, positions, tokens, tradeoffs, values
from analysis.figures.palette import Palette
from analysis.figures.style import CaptionedFigure
from analysis.reporting.featured import featured, texts_of
from analysis.reporting.samples import has_text
from analysis.runs.results import Results

_LINES_IN_A_FIGURE, _MOST_BY_POSITION = 12, 10


def figures_of(results: Results, palette: Palette) -> Mapping[str, Iterable[CaptionedFigure]]:
    """By their section."""
    front = frontier.frontier(results, frontier.axes(results, None, None))
    curves = best_of_n.best_of_n(results, best_of_n.default_objective(results))
    of_values = {
        "At a glance": values.by_cell(results, palette),
        "Heat maps": heat_maps.heat_maps(results),
        "By parameter": values.curves(results, palette),
        "Trade-offs": [
            *tradeoffs.by_cost(results, palette, budgets.curves(results)),
            *tradeoffs.frontier(results, palette, front),
            *tradeoffs.by_samples(results, palette),
            *tradeoffs.best_of_n(results, palette, curves),
        ],
    }
    if not has_text(results):
        return of_values
    return of_values | {"Along the text": _by_position(results, palette), "Tokens": _of_tokens(results, palette)}


def _by_position(results: Results, palette: Palette) -> Iterator[CaptionedFigure]:
    """Every cell, as far as there is room. Their rows are read figure by figure."""
    count = math.ceil(len(results.cells) / _LINES_IN_A_FIGURE)
    for number, places in enumerate(np.array_split(np.arange(len(results.cells)), count)[:_MOST_BY_POSITION], 1):
        cells = _cells(results, palette, results.cells.iloc[places], ["text", "finish_reason", "entropy"])
        if cells and (drawn := positions.by_position(f"by-position-{number}", cells)):
            more = " Further cells are not drawn." if number == _MOST_BY_POSITION < count else ""
            yield drawn._replace(caption=drawn.caption + more)


def _of_tokens(results: Results, palette: Palette) -> Iterator[CaptionedFigure]:
    """Runs may have other prompts, so each shows its own first one."""
    shown = featured(results).groupby("run", sort=False)
    by_run = [_cells(results, palette, own, ["tokens", "finish_reason", "logprobs"]) for _, own in shown]
    yield from tokens.rank_frequency({label: cell for cells in by_run for label, cell in cells.items()})
    for number, cells in enumerate(by_run, 1):
        yield from tokens.token_probability(f"token-probability-{number}" if number > 1 else "token-probability", cells)


def _cells(results: Results, palette: Palette, cells: pd.DataFrame, columns: Sequence[str]) -> tokens.Cells:
    return {results.brief_label(cell): (texts, palette.line(cell)) for cell, texts in texts_of(results, cells, columns)}
