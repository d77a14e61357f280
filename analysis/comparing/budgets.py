"""Compares methods at equal cost.

A *method* is a strategy without the whole numbers of its last piece, such as the n of `majority(n)`, so its cells form
a curve. Between two of them, it spends a budget by giving some prompts to the one and the rest to the other.
"""

import ast
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.comparing.differences import are_paired, compared
from analysis.comparing.frontier import axes, spanning
from analysis.comparing.ties import trails
from analysis.errors import AnalysisError
from analysis.keys import KEY
from analysis.runs.results import Results
from analysis.statistics.estimate import Estimate
from analysis.statistics.intervals import interval

COLUMNS = [
    *("budget", "method", "cells", "cost", "reward_calls", "metric", "value", "ci_low", "ci_high"),
    *("behind", "behind_low", "behind_high", "p", "trails"),
]


class _Point(NamedTuple):
    cells: list[Any]
    cost: float
    reward_calls: float
    estimate: Estimate


def curves(results: Results, quality: str | None = None) -> pd.DataFrame:
    """Each cell's estimate of quality, with its `method`, `setting`, `cost` and `reward_calls`, by rising cost.

    It is empty unless the cells have both a quality and a cost.
    """
    has_cost = results.has("cost") and results.one("cost")["value"].notna().any()
    if not (measures := axes(results, quality, "cost") if has_cost else None):
        return pd.DataFrame()
    rows, costs = (side.dropna(subset="value") for side in spanning(results, measures))
    rows = rows.merge(costs[[*KEY, "value"]].rename(columns={"value": "cost"}), on=KEY)
    rows = rows.merge(results.cells[[*KEY, "family"]], on=KEY)
    calls = results.one("reward_calls") if results.has("reward_calls") else costs.assign(value=math.nan)
    rows = rows.merge(calls[[*KEY, "value"]].rename(columns={"value": "reward_calls"}), how="left", on=KEY)
    rows[["method", "setting"]] = pd.DataFrame(list(map(_parted, rows["strategy"], rows["family"])), columns=[0, 1])
    is_alone = rows.groupby("method")["strategy"].transform("nunique") == 1
    rows.loc[is_alone, "method"], rows.loc[is_alone, "setting"] = rows["strategy"][is_alone], ""
    rows["place"] = rows.groupby([*results.rivals_share, "method"], sort=False).ngroup()
    return rows.sort_values(["place", "cost"], ignore_index=True)


def at_budget(results: Results, quality: str | None = None, budget: float | None = None) -> pd.DataFrame:
    """What each method reaches with so many tokens for a text, and how far it is `behind` the leader.

    A method whose cheapest cell costs more has no value, and one whose dearest costs less stays at that. By default,
    the budget is the highest that every curve reaches.
    """
    points, rows = curves(results, quality), []
    if budget is not None and not 0 < budget < math.inf:
        raise AnalysisError(f"a budget is a number of tokens above 0, not {budget}")
    for key, rivals in points.groupby(results.rivals_share, sort=False) if len(points) else ():
        costs = rivals.groupby("method", sort=False)["cost"]
        reach = costs.max()[costs.size() > 1]
        tokens = budget or float(reach.min() if len(reach) else rivals["cost"].max())
        reached = {str(name): _at(own.to_dict("records"), tokens) for name, own in rivals.groupby("method", sort=False)}
        rows += [[*key, tokens, *row] for row in _ranked(reached, rivals.iloc[0])]
    return pd.DataFrame(rows, columns=[*results.rivals_share, *COLUMNS]).astype({"trails": bool})


def _at(cells: list[Any], budget: float) -> _Point | None:
    if not (affordable := [cell for cell in cells if cell["cost"] <= budget]):
        return None
    low, high = affordable[-1], next(iter(cells[len(affordable) :]), None)
    if high is None or low["cost"] == budget or not are_paired(low, high):
        return _Point([low], low["cost"], low["reward_calls"], Estimate.stored(low))
    share = (budget - low["cost"]) / (high["cost"] - low["cost"])

    def mixed(first: Any, second: Any) -> Any:
        return (1 - share) * first + share * second

    mix = (lambda first, second: np.exp(mixed(np.log(first), np.log(second)))) if low["is_exponential"] else mixed
    estimate = Estimate.stored(low).mapped(mix, Estimate.stored(high))
    return _Point([low, high], budget, mixed(low["reward_calls"], high["reward_calls"]), estimate)


def _ranked(reached: dict[str, _Point | None], style: Any) -> Iterator[list[Any]]:
    sign, valued = style["direction"], {method: point for method, point in reached.items() if point}
    ranking = sorted(valued, key=lambda method: -sign * valued[method].estimate.value)
    bounds = (0, style["span"]) if math.isfinite(style["span"]) else (-math.inf, math.inf)
    for method in ranking:
        (cells, cost, calls, own), (first, _, _, best) = valued[method], valued[ranking[0]]
        low, high, _ = interval(own, bounds, is_share=style["is_share"], is_exponential=style["is_exponential"])
        gap, p = [math.nan] * 3, math.nan
        if method != ranking[0]:
            *ends, p = compared(best, own, style, are_paired(first[0], cells[0]))
            ends = [own.value * (end - 1) for end in ends] if style["is_exponential"] else ends
            gap = [sign * (best.value - own.value), *sorted(sign * end for end in ends)]
        labels = " and ".join(cell["strategy"] for cell in cells)
        yield [method, labels, cost, calls, style["measure"], own.value, low, high, *gap, p, trails(p, len(ranking))]
    for method in (method for method in reached if method not in valued):
        yield [method, "", math.nan, math.nan, style["measure"], *[math.nan] * 7, False]


def _parted(label: str, family: str) -> tuple[str, str]:
    """The label without the whole numbers of its last piece, and those. One outside the notation has its family."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(label, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return family, label.removeprefix(family).strip(" ,")
    if not isinstance(last := tree.right if isinstance(tree, ast.BinOp) else tree, ast.Call):
        return (label, "") if isinstance(last, ast.Name) else (family, label.removeprefix(family).strip(" ,"))

    def is_count(node: ast.AST) -> bool:
        return type(getattr(node.value if isinstance(node, ast.keyword) else node, "value", None)) is int

    setting = ", ".join(ast.unparse(node) for node in (*last.args, *last.keywords) if is_count(node))
    last.args = [ast.Name("…") if is_count(node) else node for node in last.args]
    last.keywords = [node for node in last.keywords if not is_count(node)]
    return ast.unparse(tree), setting
