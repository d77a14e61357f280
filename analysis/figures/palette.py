"""One colour for each strategy, in all figures and on the page: its family's hue, in a shade of its own."""

import colorsys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors

from analysis.figures.style import COLOURS, HUMAN_LINE, MARKERS
from analysis.keys import HUMAN
from analysis.runs.results import Results

_HUES = (*COLOURS, "#999933", "#AA4499", "#888888")  # the last three are from Paul Tol's palette
_SHADES = (0.32, 0.7)  # of lightness, so that all show on white and on black


class Palette:
    """It does not depend on which rows are picked for display."""

    def __init__(self, tasks: Iterable[Results]) -> None:
        cells = pd.concat((results.whole or results).cells for results in tasks).drop_duplicates("strategy")
        self._looks: dict[str, dict[str, Any]] = {HUMAN: {"color": "#000000", "marker": "*"}}
        self._families: dict[str, dict[str, Any]] = {}
        for number, (family, members) in enumerate(cells[cells["strategy"] != HUMAN].groupby("family", sort=False)):
            look = {"color": _HUES[number % len(_HUES)], "marker": MARKERS[number % len(MARKERS)]}
            self._families[str(family)] = look
            hue, own, saturation = colorsys.rgb_to_hls(*colors.to_rgb(look["color"]))
            shades = np.linspace(*_SHADES, len(members)) if len(members) > 1 else [own]
            for strategy, lightness in zip(members["strategy"], shades, strict=True):
                softened = saturation * min(1, own / lightness)  # a light, full green is too faint on white
                colour = colors.to_hex(colorsys.hls_to_rgb(hue, lightness, softened))
                self._looks[strategy] = look | {"color": colour}

    def look(self, strategy: str) -> dict[str, Any]:
        return self._looks[strategy]

    def line(self, cell: Any) -> dict[str, Any]:
        return HUMAN_LINE | {"zorder": 3} if cell["strategy"] == HUMAN else self.look(cell["strategy"])

    def colour(self, strategy: str) -> str:
        return str(self._looks[strategy]["color"])

    def of_family(self, family: str) -> dict[str, Any]:
        return self._families.get(family, self._looks[HUMAN])
