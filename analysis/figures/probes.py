"""The figures of the probes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from analysis.figures import style

_BARS = 12


@style.styled()
def repeat(phrase: str, copies: list[np.ndarray], table: pd.DataFrame) -> Figure:
    """`copies` holds the probabilities of each copy's tokens."""
    figure, (tokens, whole) = style.panels(2, 2, 2.4)
    looks = style.looks(2)
    for index, probabilities in enumerate(copies):
        places = index + 0.5 + (np.arange(len(probabilities)) + 0.5) / len(probabilities)
        tokens.bar(places, probabilities, 0.9 / len(probabilities), color=looks[index % 2]["color"])
    whole.plot(table["copy"], table["probability"], **looks[0])
    for axes, name in ((tokens, "Each token"), (whole, "The whole phrase")):
        axes.set(title=name, xlabel="Copy", ylabel="Probability", ylim=(-0.02, 1.02))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    figure.suptitle(style.label(phrase, 85), size=9)
    return figure


@style.styled()
def shape(distributions: Mapping[str, pd.DataFrame], table: pd.DataFrame) -> Figure:
    """`distributions` holds each prompt's next tokens, likeliest first."""
    figure, panels = style.panels(2 * len(distributions), 2, 2.2)
    entries: dict[str, Any] = {}
    for (prompt, distribution), bars, curve in zip(distributions.items(), panels[::2], panels[1::2], strict=True):
        top = distribution.head(_BARS)
        bars.barh(range(len(top)), top["model_prob"], color="0.45")
        bars.set_yticks(range(len(top)), [style.label(repr(text), 18) for text in top["text"]], size=7)
        bars.set(title=style.title(prompt, 44), xlabel="Probability", ylim=(len(top) - 0.5, -0.5))
        curve.semilogx(np.arange(1, len(distribution) + 1), distribution["model_prob"].cumsum(), color="0.45")
        kept = table[table["prompt"] == prompt]
        for row, look in zip(kept.to_dict("records"), style.looks(len(kept)), strict=True):
            (entries[row["strategy"]],) = curve.plot(row["kept_size"], row["kept_mass"], linestyle="", ms=6, **look)
        curve.set(xlabel="Tokens kept", ylabel="Their probability", ylim=(0, 1.05))
        style.plain_ticks(curve.xaxis)
    style.legend(figure, entries)
    return figure


@style.styled()
def fork(table: pd.DataFrame, by_distance: Mapping[str, np.ndarray]) -> Figure:
    """`by_distance` holds, for each strategy, the share of forks that differ 1, 2, ... tokens on."""
    figure, (by_step, after) = style.panels(2, 2, 2.4)
    entries: dict[str, Any] = {}
    for (name, rows), look in zip(table.groupby("strategy", sort=False), style.looks(len(by_distance)), strict=True):
        (entries[str(name)],) = by_step.plot(rows["step"], 100 * rows["changed"], **look)
        by_step.fill_between(
            rows["step"], 100 * rows["changed_low"], 100 * rows["changed_high"], color=look["color"], alpha=0.15, lw=0
        )
        shares = by_distance[str(name)]
        after.plot(np.arange(1, len(shares) + 1), 100 * shares, **look, markevery=0.15)
    by_step.set(xlabel="Step of the fork", ylabel="Later tokens that differ, %", ylim=(0, 102))
    after.set(xlabel="Tokens since the fork", ylabel="Forks that differ there, %", ylim=(0, 102))
    by_step.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    style.legend(figure, entries)
    return figure


@style.styled()
def determinism(changes: pd.DataFrame, steps: int) -> Figure:
    """`changes` has a row for each setting and prompt, with the step and the margin of its first change, if any."""
    changed = bool(changes["step"].notna().any())
    figure, (same, *margins) = style.panels(2 if changed else 1, 2, 2.4)
    entries: dict[str, Any] = {}
    settings = list(changes.groupby(["dtype", "batch_size"], sort=False))
    for ((dtype, size), rows), look in zip(settings, style.looks(len(settings)), strict=True):
        shares = [100 * (1 - (rows["step"] < step).mean()) for step in range(steps + 1)]
        every = (len(entries), max(len(settings), steps // 6))
        (entries[f"{dtype!s}, batch {size!s}"],) = same.plot(shares, **look, drawstyle="steps-post", markevery=every)
        for axes in margins:
            axes.plot(rows["step"], rows["margin"], linestyle="", **look)
            axes.set(xlabel="Step of the first change", ylabel="Margin in the reference, nats")
    same.set(xlabel="Tokens generated", ylabel="Texts equal to the reference, %", ylim=(0, 103))
    style.legend(figure, entries)
    return figure
