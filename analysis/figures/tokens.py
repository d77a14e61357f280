"""Which tokens the texts use, and how probable the model found them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from analysis.figures import style
from analysis.figures.style import CaptionedFigure
from analysis.metrics.base.texts import Texts
from analysis.metrics.zipf import RANKS

_FEW_MARKS: dict[str, Any] = {"markevery": 0.15, "markersize": 3}

Cells = Mapping[str, tuple[Texts, dict[str, Any]]]
"""The texts and the look of a few cells, by their labels."""


def rank_frequency(cells: Cells) -> Iterator[CaptionedFigure]:
    figure, (axes,) = style.panels(1, 1, 2.8)
    entries: dict[str, Any] = {}
    for name, (texts, look) in cells.items():
        counts = np.bincount(np.concatenate(texts.tokens))
        if (counts > 0).sum() > 1:
            shares = np.sort(counts[counts > 0])[::-1][:RANKS] / counts.sum()
            (entries[name],) = axes.loglog(np.arange(1, len(shares) + 1), shares, **look, **_FEW_MARKS)
    if entries:
        axes.set(xlabel="Rank of the token", ylabel="Share of all tokens")
        style.plain_ticks(axes.xaxis)
        style.plain_ticks(axes.yaxis)
        style.legend(figure, entries)
        yield CaptionedFigure(
            "rank-frequency", figure, "Zipf's law is a straight line. A steeper one means a narrower vocabulary."
        )


def token_probability(stem: str, cells: Cells) -> Iterator[CaptionedFigure]:
    """One prompt's continuations token by token, and the distribution over all of them."""
    scored = {name: texts.rows for name, (texts, _) in cells.items() if texts.rows["logprobs"].notna().all()}
    with_tokens = [set(rows["prompt_id"][rows["logprobs"].map(len) > 0]) for rows in scored.values()]
    if not (with_tokens and (shared := set.intersection(*with_tokens))):
        return
    prompt_id, looks = min(shared), {name: look for name, (_, look) in cells.items()}
    traces = {
        name: np.exp(max(rows["logprobs"][rows["prompt_id"] == prompt_id], key=len)) for name, rows in scored.items()
    }
    figure, (*panels, pooled) = style.panels(len(scored) + 1, 2, 1.35, extra=0.3)
    for axes, title, (name, trace) in zip(panels, style.labels(list(traces), 48), traces.items(), strict=True):
        axes.plot(trace, color=looks[name]["color"], linewidth=0.7, marker="." if len(trace) < 20 else "")
        axes.set(title=title, xlabel="Token", ylabel="Probability", ylim=(-0.03, 1.03))
        axes.set_xlim(-1, max(map(len, traces.values())))
    levels = np.linspace(0, 1, 101)
    for name, rows in scored.items():
        pooled.plot(
            100 * levels,
            np.exp(np.quantile(np.concatenate(rows["logprobs"].tolist()), levels)),
            **looks[name],
            **_FEW_MARKS,
        )
    pooled.set(title="All tokens of all texts, sorted", xlabel="Percentile", ylabel="Probability", ylim=(-0.03, 1.03))
    first = next(iter(scored.values()))
    prompt, given_id = first.loc[first["prompt_id"] == prompt_id, ["prompt", "given_id"]].fillna(str(prompt_id)).iloc[0]
    figure.suptitle(f"Prompt {style.label(given_id, 20)}: {style.label(prompt, 85)}", size=8)
    caption = "The model's own probability of each token, before any rule, in the continuations of the first prompt."
    if any(rows["prompt_id"].duplicated().any() for rows in scored.values()):
        caption += " Of several samples, it shows the longest."
    yield CaptionedFigure(stem, figure, caption)
