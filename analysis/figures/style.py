"""The look that all figures share, and how they are saved."""

import contextlib
import functools
import io
import itertools
import math
import os
import re
import textwrap
import typing
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager, ft2font, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from analysis.runs.files import atomic
from analysis.text.plain_text import one_line

WIDTH = 7.0  # inches: both columns of a paper
HUMAN_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
# Okabe and Ito's colour-blind-safe palette, less the yellow that is faint on white and the black of human text.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_FILES: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "png": {"dpi": 300}}
MARKERS = "osD^vPX"
_OTHER_SCRIPTS = "这あ한กअঅஅក"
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
    """Both drawing and saving need this. A character that no font of the system has becomes a box in PDF and PNG."""
    with mpl.rc_context(_SETTINGS | {"font.family": _fonts()}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@functools.cache
def _fonts() -> list[str]:
    """matplotlib's own, and for each script that it lacks a font of the system."""
    families, lacking = ["DejaVu Sans"], set(_OTHER_SCRIPTS)
    for path in sorted(
        font_manager.findSystemFonts(), key=lambda path: ("bold" in path.lower(), "serif" in path.lower(), path)
    ):
        with contextlib.suppress(RuntimeError, OSError, NotImplementedError):  # a damaged file, or one of bitmaps
            font = ft2font.FT2Font(path)
            if found := {letter for letter in lacking if font.get_char_index(ord(letter))}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                lacking -= found
    return families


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
    """A colour and a marker for each series, so that no two differ in colour alone. Ordered ones take no strategy's."""
    colours = list(mpl.colormaps["viridis"](np.linspace(0.2, 0.85, count))) if ordered else COLOURS
    return [{"color": colours[n % len(colours)], "marker": MARKERS[n % len(MARKERS)]} for n in range(count)]


def dashes(number: int) -> Any:
    """For lines that may be of one hue."""
    return ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))[number % 4]


def legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Put a legend under the figure, which grows by its height."""
    if not entries:
        return
    shown = labels(list(entries), 80)
    columns = max(1, min(len(shown), int(figure.get_figwidth() * 15) // (max(map(len, shown)) + 7)))
    figure.set_figheight(figure.get_figheight() + 0.16 * math.ceil(len(shown) / columns) + 0.1)
    # The labels are set afterwards, since matplotlib hides one that starts with an underscore.
    made = figure.legend(entries.values(), ["x"] * len(shown), loc="outside lower center", ncols=columns)
    for text, wording in zip(made.get_texts(), shown, strict=True):
        text.set_text(wording)


def label(text: str, width: int) -> str:
    """On one line, with its middle cut out if it is longer than `width`."""
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width // 3]}…{text[-(width - width // 3 - 1) :]}"


def labels(texts: Sequence[str], width: int) -> list[str]:
    """Likewise, but those that would then be the same show the part in which they first differ."""
    whole = list(map(one_line, texts))
    short = [label(text, width) for text in whole]
    for _ in whole:  # each pass parts at least two
        if not (
            same := next((x for x in short if len({y for y, z in zip(whole, short, strict=True) if z == x}) > 1), "")
        ):
            break
        alike = [number for number, text in enumerate(short) if text == same]
        start = max(0, len(os.path.commonprefix([whole[number] for number in alike])) - width // 4)  # noqa: RUF071
        for number in alike:
            opening = (
                whole[number][: min(start, width // 4)] if same == label(whole[number], width) else same[: width // 2]
            )
            short[number] = f"{opening}…{whole[number][start : start + width - len(opening) - 2]}…"
    return short


def ticks_at(axis: Axis, values: Sequence[float] | np.ndarray, characters: int) -> None:
    """A tick at each value, with a label where there is room on an axis that is so many `characters` long."""
    values = np.unique(values)
    places = axis.get_transform().transform(values)
    places = (places - places[0]) / (places[-1] - places[0] or 1) * characters
    widths, kept = [len(f"{value:,g}") + 1.5 for value in values], [0]
    for number in range(1, len(values)):
        if all(abs(places[number] - places[n]) >= (widths[number] + widths[n]) / 2 for n in (kept[-1], -1)):
            kept.append(number)
    axis.set_major_locator(ticker.FixedLocator(values[sorted({*kept, len(values) - 1})].tolist()))
    axis.set_minor_locator(ticker.FixedLocator(values.tolist()))
    plain_ticks(axis)


def annotate(axes: Axes, points: Sequence[tuple[float, float, str]], others: np.ndarray) -> int:
    """Label points where a label covers no other, and none of the points `others`. Return how many found room.

    A place near its point that no line crosses comes first.
    """
    figure = typing.cast(Figure, axes.figure)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    taken = [Bbox.from_bounds(x - 5, y - 5, 10, 10) for x, y in axes.transData.transform(others)]
    lines = [axes.transData.transform_path(drawn.get_path()) for drawn in axes.lines]
    near, far = (
        list(itertools.product(rises, (1, -1))) for rises in ((6, -6, 0, 14, -14), (23, -23, 36, -36, 50, -50))
    )
    places = [*((place, lines) for place in near), *((place, []) for place in near + far)]
    placed, line = 0, {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "shrinkA": 1, "shrinkB": 5}
    for x, y, text in points:
        note = axes.annotate(text, (x, y), (0, 0), textcoords="offset points", size=6.5, va="center", arrowprops=line)
        for (rise, side), avoided in places:
            note.set(position=(9 * side, rise), horizontalalignment="left" if side > 0 else "right")
            note.get_window_extent()  # moves it there
            box = Text.get_window_extent(note).padded(1)
            is_free = not box.count_overlaps(taken) and not any(path.intersects_bbox(box, False) for path in avoided)
            if is_free and all(axes.bbox.contains(*corner) for corner in box.corners()):
                taken.append(box)
                placed += 1
                break
        else:
            note.remove()
    return placed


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


def files(figure: Figure) -> dict[str, bytes]:
    """By their endings."""
    contents = {}
    for kind, options in _FILES.items():
        figure.savefig(out := io.BytesIO(), format=kind, **options)
        contents[kind] = out.getvalue()
        figure.set_layout_engine("none")  # it is laid out now, which takes longer than drawing
    return contents


def save(figure: Figure, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for kind, content in files(figure).items():
        with atomic(stem.with_name(f"{stem.name}.{kind}")) as file:
            file.write(content)


def svg(figure: Figure) -> str:
    """For a page, whose colour of text it takes for black."""
    out = io.StringIO()
    figure.savefig(out, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return re.sub(r"(?<=stroke: )#000000(?=[^<>]*>)", "currentColor", out.getvalue()[out.getvalue().index("<svg") :])
