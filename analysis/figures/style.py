"""The look that all figures share, and how they are saved."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from analysis.runs.files import atomic
from analysis.text.plain_text import one_line

WIDTH = 7.0  # inches: both columns of a paper
HUMAN_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
# Okabe and Ito's colour-blind-safe palette, less the yellow that is faint on white and the black of human text.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_FILES: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "png": {"dpi": 300}}
_MARKERS = "osD^vPX"
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "decodelab",
}


class CaptionedFigure(NamedTuple):
    name: str
    """The stem of its files."""
    figure: Figure
    caption: str


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Both drawing and saving need this. A character that the font lacks becomes a box in PDF and PNG."""
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panels(count: int, columns: int, height: float, extra: float = 0.0, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """Rows of `height` inches, as even as may be, and `extra` inches for a legend. No panel is left over."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = Figure((WIDTH if count > 1 else 0.8 * WIDTH, rows * height + extra), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def looks(count: int, ordered: bool = False) -> list[dict[str, Any]]:
    """A colour and a marker for each series, so that no two differ in colour alone."""
    graded = ordered and count > len(_COLOURS)
    colours = list(mpl.colormaps["viridis"](np.linspace(0, 0.9, count))) if graded else _COLOURS
    return [{"color": colours[n % len(colours)], "marker": _MARKERS[n % len(_MARKERS)]} for n in range(count)]


def legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Put a legend under the figure, which grows by its height."""
    if not entries:
        return
    labels = [label(text, 80) for text in entries]
    columns = max(1, min(len(labels), int(figure.get_figwidth() * 15) // (max(map(len, labels)) + 7)))
    figure.set_figheight(figure.get_figheight() + 0.16 * math.ceil(len(labels) / columns) + 0.1)
    # The labels are set afterwards, since matplotlib hides one that starts with an underscore.
    made = figure.legend(entries.values(), ["x"] * len(labels), loc="outside lower center", ncols=columns)
    for text, wording in zip(made.get_texts(), labels, strict=True):
        text.set_text(wording)


def label(text: str, width: int) -> str:
    """On one line, with its middle cut out if it is longer than `width`."""
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width // 3]}…{text[-(width - width // 3 - 1) :]}"


def title(text: str, width: int) -> str:
    return textwrap.fill(label(text, 2 * width - 10), width)


def logarithmic(axes: Axes, which: str, values: Sequence[float] | np.ndarray, most: int = 6) -> None:
    """Use a log scale, with at `most` ticks, if the values are positive and span a factor of 15."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    if finite.size and 0 < 15 * finite.min() <= finite.max():
        axes.set(**{f"{which}scale": "log"})
        axis = getattr(axes, f"{which}axis")
        powers = 10.0 ** np.arange(math.floor(math.log10(finite.min())), math.log10(finite.max()) + 1)
        for steps in ((1, 3), (1,)):
            ticks = [float(tick) for tick in np.outer(powers, steps).flat if finite.min() <= tick <= finite.max()]
            if len(ticks) <= most:
                break
        axis.set_major_locator(ticker.FixedLocator(ticks[:: math.ceil(len(ticks) / most)]))
        plain_ticks(axis)


def plain_ticks(axis: Axis) -> None:
    """matplotlib's own labels on such scales are formulas."""
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def save(figure: Figure, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for kind, options in _FILES.items():
        with atomic(stem.with_name(f"{stem.name}.{kind}")) as file:
            figure.savefig(file, format=kind, **options)
        figure.set_layout_engine("none")  # it is laid out now, which takes longer than drawing


def svg(figure: Figure) -> str:
    out = io.StringIO()
    figure.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return out.getvalue()[out.getvalue().index("<svg") :]
