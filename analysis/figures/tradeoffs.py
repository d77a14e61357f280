"""Quality against diversity, against cost and against the number of samples, and a family's against its tuning."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from analysis.figures import style
from analysis.figures.palette import Palette
from analysis.figures.style import CaptionedFigure
from analysis.figures.values import WIDE, shown
from analysis.keys import HUMAN, KEY
from analysis.runs.results import Results
from analysis.tables.entries import aim, better_end
from analysis.tables.layout import heading, scaled

_MOST_NAMED, _MOST_PANELS = 12, 6


def frontier(results: Results, palette: Palette, points: pd.DataFrame) -> Iterator[CaptionedFigure]:
    """`points` is `Comparison.frontier`. Each group of rivals has a panel, and all have the same scales."""
    if len(points) < 2:
        return
    rows = shown(results)
    y, x = (points[KEY].merge(rows[rows["measure"] == name], how="left") for name in points.columns[len(KEY) : -1])
    groups = [own for _, own in x[x["strategy"] != HUMAN].groupby(results.rivals_share, sort=False)]
    figure, panels = style.panels(min(len(groups), _MOST_PANELS), 2, 3.4, sharex=True, sharey=True)
    entries: dict[str, Any] = {}
    to_name = []
    for axes, group in zip(panels, groups, strict=False):
        human = results.human_for(group.iloc[0])
        humans = [] if human is None else list(x.index[(x[KEY] == human[KEY]).all(axis=1)])
        is_few, on = len(group) <= _MOST_NAMED, group[points["on_frontier"][group.index].astype(bool)]
        for number in [*humans, *group.index]:
            across, up = x.loc[number], y.loc[number]
            look: dict[str, Any] = palette.look(across) | {"linestyle": "", "markersize": 11 if number in humans else 4}
            axes.plot(across["value"], up["value"], **look, zorder=3)
            if number in humans or not is_few:
                family = across[".family"]
                entries[results.name(family)] = Line2D([], [], linestyle="", **palette.of_family(family))
            if is_few or number in humans:
                axes.hlines(up["value"], across["ci_low"], across["ci_high"], color=look["color"], lw=0.7, alpha=0.6)
                axes.vlines(across["value"], up["ci_low"], up["ci_high"], color=look["color"], lw=0.7, alpha=0.6)
        on = on.sort_values("value")
        (entries["frontier"],) = axes.plot(on["value"], y["value"][on.index], "o-", color="0.6", mfc="none", ms=9)
        for which, side in (("x", x), ("y", y)):
            first = side.iloc[0]
            axes.set(**{f"{which}label": f"{style.label(heading(first), 30)} ({better_end(first)})"})
            style.logarithmic(axes, which, side["value"].to_numpy() if first["metric"] in WIDE else [])
        axes.set_title(style.title(results.label(group.iloc[0], results.group_keys), 48))
        axes.margins(0.1)
        to_name.append((axes, [*on.index, *(group.index.drop(on.index) if is_few else ())], [*humans, *group.index]))
    style.legend(figure, entries)

    keys, placed = [key for key in results.varying if key not in results.group_keys], 0
    for axes, named, drawn in to_name:
        labels = style.labels([results.label(x.loc[number], keys) for number in named], 48)
        notes = [(x["value"][number], y["value"][number], label) for number, label in zip(named, labels, strict=True)]
        placed += style.annotate(axes, notes, np.column_stack([x["value"][drawn], y["value"][drawn]]))
    ways = [f"{'higher' if side['direction'].iloc[0] > 0 else 'lower'} {heading(side.iloc[0])}" for side in (y, x)]
    where = " in its panel" if len(groups) > 1 else ""
    caption = f"No other strategy{where} has both {ways[0]} and {ways[1]} than a circled one, by the values alone."
    if placed < (wanted := sum(len(named) for _, named, _ in to_name)):
        caption += f" There was room for {placed} of {wanted} labels. decodelab compare lists the frontier."
    if len(groups) > _MOST_PANELS:
        caption += f" It shows {_MOST_PANELS} of {len(groups)} groups."
    if y["metric"].iloc[0] in ("perplexity", "coherence"):
        caption += " Likelihood stands in for quality here, and it favours loops: look for points near human text."
    yield CaptionedFigure("frontier", figure, caption)


def by_cost(results: Results, palette: Palette, points: pd.DataFrame) -> Iterator[CaptionedFigure]:
    """`points` are `budgets.curves`. With many methods, the legend names their families."""
    if len(points) < 2:
        return
    first, curves = points.iloc[0], [curve for _, curve in points.groupby("place")]
    is_few, looks = len(curves) <= _MOST_NAMED, style.looks(len(curves))
    by_family = not is_few or points["family"].nunique() == len(curves)
    figure, (axes,) = style.panels(1, 1, 3.2)
    entries: dict[str, Any] = {}
    for number, curve in enumerate(curves):
        own = curve.iloc[0]
        look = palette.of_family(own["family"]) if by_family else looks[number]
        value, low, high = (scaled(curve[name], first) for name in ("value", "ci_low", "ci_high"))
        name = results.label(own, [*results.brief(results.group_keys), "method"] if is_few else ["family"])
        dashes = style.dashes(number) if len(curve) > 1 else ""
        (entries[name],) = axes.plot(curve["cost"], value, **look, linestyle=dashes, zorder=3)
        axes.vlines(curve["cost"], low, high, color=look["color"], lw=0.8, alpha=0.6 if is_few else 0.25)
    axes.set(
        xlabel="Cost, in tokens for one text", ylabel=f"{style.label(heading(first), 30)} ({aim(results, points)})"
    )
    style.logarithmic(axes, "x", points["cost"].to_numpy())
    axes.margins(0.08)
    style.legend(figure, entries)
    places = np.column_stack([points["cost"], scaled(points["value"], first)])
    notes = [(x, y, style.label(text, 20)) for (x, y), text in zip(places, points["setting"], strict=True) if text]
    style.annotate(axes, notes if is_few else [], places)
    caption = "A curve joins the settings of one method, with 95% intervals. Cost is the tokens that went through a "
    caption += "model for all the samples behind one answer, kept or not."
    if (points["reward_calls"] > 0).any():
        caption += f" It leaves out a reward's calls, of up to {points['reward_calls'].max():,.0f} for a text."
    yield CaptionedFigure("quality-cost", figure, caption)


def by_samples(results: Results, palette: Palette) -> Iterator[CaptionedFigure]:
    """pass@k and maj@k against k."""
    cells = [
        (row, curves)
        for row in results.estimates.drop_duplicates(KEY).to_dict("records")
        if (curves := json.loads(row["by_k"]))
    ]
    if not (kinds := list(dict.fromkeys(kind for _, curves in cells for kind in curves))):
        return
    drawn = [cells[number] for number in np.unique(np.linspace(0, len(cells) - 1, _MOST_NAMED).round().astype(int))]
    figure, panels = style.panels(len(kinds), 2, 2.5, sharey=True)
    entries: dict[str, Any] = {}
    for axes, kind in zip(panels, kinds, strict=True):
        for number, (row, curves) in enumerate(drawn):
            if kind in curves:
                k, value, low, high = np.array(curves[kind]).T * [[1], [100], [100], [100]]
                look = {"linestyle": style.dashes(number)} | palette.look(row)
                (entries[results.brief_label(row)],) = axes.plot(k, value, **look)
                axes.fill_between(k, low, high, color=look["color"], alpha=min(0.15, 0.4 / len(drawn)), lw=0)
        axes.set(title=f"{kind} %", xlabel="k, the number of samples", ylabel="higher is better", xscale="log")
        style.ticks_at(axes.xaxis, [point[0] for _, curves in drawn for point in curves.get(kind, ())], 38)
    style.legend(figure, entries)
    caption = "The chance that one of k samples is right"
    caption += ", and that their commonest answer is" if "maj@k" in kinds else ""
    subset = f" It shows {len(drawn)} of {len(cells)} cells." if len(drawn) < len(cells) else ""
    yield CaptionedFigure("by-samples", figure, f"{caption}, with 95% bands.{subset}")


def best_of_n(results: Results, palette: Palette, curves: pd.DataFrame) -> Iterator[CaptionedFigure]:
    """`curves` is `Comparison.best_of_n`."""
    if curves.empty or curves["budget"].max() < 2:
        return
    first = results.one(curves["metric"].iloc[0]).iloc[0]
    keys = [*results.brief(results.group_keys), "family"]
    families = list(curves.groupby(keys, sort=False))
    figure, (axes,) = style.panels(1, 1, 2.6)
    entries: dict[str, Any] = {}
    for number, (key, curve) in enumerate(families):
        look = palette.of_family(str(key[-1]))
        if len(keys) > 1:  # a family then has several curves in its one colour
            look = look | {"linestyle": style.dashes(number), "marker": style.MARKERS[number % len(style.MARKERS)]}
        value, low, high = (scaled(curve[name], first) for name in ("value", "low", "high"))
        (entries[", ".join(results.name(str(part)) for part in key)],) = axes.plot(
            curve["budget"], value, **look, markevery=None if len(curve) < 20 else 0.1
        )
        axes.fill_between(curve["budget"], low, high, color=look["color"], alpha=0.15, lw=0)
    axes.set(xlabel="Settings tried", ylabel=style.title(f"{heading(first)}, {curves['goal'].iloc[0]}", 36))
    style.logarithmic(axes, "x", curves["budget"].to_numpy())
    style.ticks_at(axes.xaxis, curves["budget"].to_numpy(), 50)
    style.legend(figure, entries)
    caption = "The best of N settings, chosen on half of the prompts and measured on the other half."
    yield CaptionedFigure("best-of-n", figure, f"{caption} Bands span the middle 95% of the splits.")
