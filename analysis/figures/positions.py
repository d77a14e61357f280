"""What happens along a text: where loops begin, and how the model's entropy moves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from analysis.figures import style
from analysis.figures.style import CaptionedFigure
from analysis.figures.tokens import Cells
from analysis.metrics.base.texts import Texts
from analysis.metrics.degeneration import looping_tokens

_STEPS, _TOKENS_IN_A_MEAN = 40, 150
_FEWEST_GOING = 0.1


def by_position(name: str, cells: Cells) -> CaptionedFigure | None:
    starts = {
        label: np.sort([spans[0, 0] for spans in looping_tokens(texts) if len(spans)])
        for label, (texts, _) in cells.items()
    }
    longest = max(int(texts.lengths.max()) for texts, _ in cells.values())
    has_loops = any(map(len, starts.values()))
    has_entropy = any(texts.rows["entropy"].notna().all() for texts, _ in cells.values())
    if longest < 2 or not (has_loops or has_entropy):
        return None
    figure, panels = style.panels(has_loops + has_entropy, 2, 2.5, sharex=True)
    means = min(int(texts.lengths.sum()) for texts, _ in cells.values()) // _TOKENS_IN_A_MEAN
    edges, windows = (
        np.unique(np.linspace(0, longest, n + 1).astype(int)) for n in (_STEPS, np.clip(means, 8, _STEPS))
    )
    entries: dict[str, Any] = {}
    for number, (label, (texts, look)) in enumerate(cells.items()):
        look = look | {"markevery": (number % 4, 4), "markersize": 3.5}
        if has_loops:
            shares = 100 * np.searchsorted(starts[label], edges) / len(texts)
            (entries[label],) = panels[0].plot(edges, shares, **look)
        if texts.rows["entropy"].notna().all():
            entries[label] = _entropy(panels[-1], texts, windows, look)
    said = ["No text loops."]
    if has_loops:
        panels[0].set(title="Where loops begin", xlabel="Token", ylabel="Texts that have begun a loop, %")
        said = ["The share of each cell's texts whose first loop has begun by each token."]
    if has_entropy:
        panels[-1].set(title="How entropy moves", xlabel="Token", ylabel="Entropy in nats", ylim=(0, None))
        said.append("The model's mean entropy before any rule, for as long as a tenth of a cell's texts go on.")
    style.legend(figure, entries)
    return CaptionedFigure(name, figure, " ".join(said))


def _entropy(axes: Axes, texts: Texts, edges: np.ndarray, look: dict[str, Any]) -> Any:
    sums, counts = np.zeros((2, edges[-1] + 1))
    for trace in texts.rows["entropy"]:
        sums[: len(trace)] += trace
        counts[: len(trace)] += 1
    sums, counts = (np.add.reduceat(values[:-1], edges[:-1]) for values in (sums, counts))
    is_shown = counts >= _FEWEST_GOING * len(texts) * np.diff(edges)
    look = look | {"markevery": None if is_shown.sum() < 12 else 4}
    return axes.plot(((edges[:-1] + edges[1:] - 1) / 2)[is_shown], sums[is_shown] / counts[is_shown], **look)[0]
