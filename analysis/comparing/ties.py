"""Which cells come closest to a metric's aim, together with all that cannot be told apart from them."""

import math
from typing import Any

import numpy as np
import pandas as pd

from analysis.comparing.differences import are_paired, compared, on_shared_prompts
from analysis.keys import HUMAN
from analysis.runs.results import Results, are_comparable
from analysis.statistics.estimate import Estimate
from analysis.statistics.intervals import LEVEL


def distances(results: Results, rows: pd.DataFrame) -> "pd.Series[float]":
    """How far estimates lie from their target. It is NaN for human text, and where there is no target.

    From an infinite target only their order has a meaning.
    """
    targets = pd.Series([results.target(row) for row in rows.to_dict("records")], rows.index, float)
    gaps = (rows["value"] - targets).abs().where(~np.isinf(targets), -np.sign(targets) * rows["value"])
    return gaps.where(rows["strategy"] != HUMAN)


def standings(results: Results) -> pd.DataFrame:
    """For each estimate that has rivals and a target, `p` of being as near as the nearest, and whether it `trails`.

    The nearest is picked after the fact, so the level is divided among all `pairs` of rivals.
    """
    rows = results.estimates.assign(distance=distances(results, results.estimates)).dropna(subset="distance")
    found = {}
    for _, rivals in rows.groupby([*results.rivals_share, "measure"]):
        if pairs := math.comb(len(rivals), 2):
            records = rivals.to_dict("records")
            nearest = min(records, key=lambda row: row["distance"])
            human = None if pd.notna(nearest["ideal"]) else results.human_for(nearest)
            for index, row in zip(rivals.index, records, strict=True):
                p = 1.0 if row["distance"] == nearest["distance"] else _p_of_as_near(results, row, nearest, human)
                found[index] = p, pairs, p * pairs < LEVEL
    return pd.DataFrame.from_dict(found, orient="index", columns=["p", "pairs", "trails"]).astype({"trails": bool})


def leading(results: Results) -> "pd.Series[bool]":
    """Which estimates do not trail, where some rival does."""
    rows = results.estimates.join(standings(results)["trails"], how="inner")
    is_decided = rows.groupby([*results.rivals_share, "measure"])["trails"].transform("any").astype(bool)
    return (is_decided & ~rows["trails"]).reindex(results.estimates.index, fill_value=False)


def _p_of_as_near(results: Results, row: Any, nearest: Any, human: Any) -> float:
    """To be farther from human text, a value must lie beyond both the nearest one and its mirror image."""
    if not are_comparable(row, nearest):
        return 1.0
    own, other, paired = on_shared_prompts(results, row, nearest)
    p = compared(own, other, row, paired).p
    if human is None:
        return p
    own, other, mirror = map(Estimate.stored, (row, nearest, human))
    if are_paired(nearest, human):
        mirror = mirror.mapped((lambda h, x: h * h / x) if row["is_exponential"] else (lambda h, x: 2 * h - x), other)
    if (own.value - mirror.value) * (own.value - human["value"]) <= 0:
        return 1.0
    paired = are_paired(row, human)
    return float(np.maximum(p, compared(own, mirror, row | {"is_share": row["is_share"] and paired}, paired).p))
