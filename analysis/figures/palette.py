"""How a cell looks in all figures and on the page: a colour for its strategy, and a mark for its run or its family."""

import colorsys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors

from analysis.figures.style import COLOURS, HUMAN_LINE, MARKERS, dashes
from analysis.keys import HUMAN
from analysis.runs.results import Results

_DISTINCT = (*COLOURS, "#7B3294", "#999933", "#8C510A", "#888888", "#E7298A", "#5E5EE8")
_SHADES = (0.3, 0.62)  # of lightness, so that all show on white and on black
_TURN = 0.07  # of the hue, each way


class Palette:
    """Up to 12 strategies have a colour each. Of more, a family has a range. Picking rows for display changes none."""

    def __init__(self, tasks: Iterable[Results]) -> None:
        cells = pd.concat((results.whole or results).cells for results in tasks)
        self._runs = list(cells["run"].unique())
        cells = cells[cells["strategy"] != HUMAN].drop_duplicates("strategy")
        self._looks: dict[str, dict[str, Any]] = {HUMAN: {"color": "#000000", "marker": "*"}}
        self._families: dict[str, dict[str, Any]] = {}
        own_colours = dict(zip(cells["strategy"], map(colors.to_hex, _DISTINCT), strict=False))
        for number, (family, members) in enumerate(cells.groupby("family", sort=False)["strategy"]):
            if len(cells) <= len(_DISTINCT):
                colours = [own_colours[strategy] for strategy in members]
            else:
                colours = _around(_DISTINCT[number % len(_DISTINCT)], len(members))
            marker = MARKERS[number % len(MARKERS)]
            self._families[str(family)] = {"color": colours[len(colours) // 2], "marker": marker}
            self._looks |= {x: {"color": own, "marker": marker} for x, own in zip(members, colours, strict=True)}

    def look(self, cell: Any) -> dict[str, Any]:
        return self._looks[cell["strategy"]] | self.of_run(cell["run"], keeps_marker=cell["strategy"] == HUMAN)

    def line(self, cell: Any) -> dict[str, Any]:
        if cell["strategy"] != HUMAN:
            return self.look(cell)
        return HUMAN_LINE | {"zorder": 3, "linestyle": ("--", ":", "-.")[self._runs.index(cell["run"]) % 3]}

    def colour(self, strategy: str) -> str:
        return str(self._looks[strategy]["color"])

    def of_family(self, family: str) -> dict[str, Any]:
        return self._families.get(family, self._looks[HUMAN])

    def of_run(self, run: str, *, keeps_marker: bool = False) -> dict[str, Any]:
        """Among several, each has its own marker and dashes, and every second one is hollow."""
        if len(self._runs) < 2:
            return {}
        number = self._runs.index(run)
        look = {"linestyle": dashes(number)} | ({"markerfacecolor": "none"} if number % 2 else {})
        return look if keeps_marker else look | {"marker": MARKERS[number % len(MARKERS)]}


def _around(colour: str, count: int) -> list[str]:
    """From dark to light, while the hue turns."""
    hue, own, saturation = colorsys.rgb_to_hls(*colors.to_rgb(colour))
    steps = zip(np.linspace(-_TURN, _TURN, count), np.linspace(*_SHADES, count), strict=True)
    # A light, full green is too faint on white.
    shades = (((hue + turn) % 1, light, 0.8 * saturation * min(1, own / light)) for turn, light in steps)
    return [colors.to_hex(colorsys.hls_to_rgb(*shade)) for shade in shades] if count > 1 else [colors.to_hex(colour)]
