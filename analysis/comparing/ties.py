"""The one rule that says which cell leads, and which others tie with it. Findings, bold type and captions follow it."""

import math
from typing import Any

import numpy as np
import pandas as pd

from analysis.comparing.differences import are_paired, compared, on_shared_prompts
from analysis.keys import HUMAN, KEY
from analysis.runs.results import Results, are_comparable
from analysis.statistics.estimate import Estimate
from analysis.statistics.intervals import LEVEL, Difference

_COLUMNS = ["leads", "trails", "behind", "behind_low", "behind_high", "p", "pairs"]


def trails(p: float, rivals: int) -> bool:
    """The leader is picked after the fact, so the level is divided among all pairs of rivals."""
    return p * math.comb(rivals, 2) < LEVEL


def rule_in_words(standing: pd.DataFrame) -> str:
    """For the `standings` of a table."""
    said = f"A value ties with the best unless their test has p < {LEVEL} divided by the number of pairs of strategies"
    if standing["is_starred_pair"].any():
        said += ", or after Holm's correction where one is the other's baseline"
    if standing["aims_at_human"].any():
        said += ". Where the best is the closest to human text, a value must also differ from its mirror image"
    return f"{said}."


def distances(results: Results, rows: pd.DataFrame) -> "pd.Series[float]":
    """How far estimates lie from their target, for perplexity as a ratio. It is NaN for human text or without one.

    From an infinite target only their order has a meaning.
    """
    targets = pd.Series([results.target(row) for row in rows.to_dict("records")], rows.index, float)
    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = (rows["value"] - targets).mask(rows["is_exponential"].astype(bool), np.log(rows["value"] / targets))
    return gaps.abs().where(~np.isinf(targets), -np.sign(targets) * rows["value"]).where(rows["strategy"] != HUMAN)


def main_measure(results: Results) -> str | None:
    """That of the tuning, or else the first with an ideal to rise to, unless the user chose the columns' order."""
    valued = results.estimates[results.estimates["strategy"] != HUMAN].dropna(subset="value")
    firsts = {row["measure"]: row for row in valued.drop_duplicates("measure").to_dict("records")}

    def precedence(measure: str) -> tuple[bool, ...]:
        row = firsts[measure]
        has_ideal = not results.display.columns and pd.notna(row["ideal"]) and row["direction"] > 0
        return row["metric"] == results.tuned_by, has_ideal, not math.isnan(results.target(row))

    return max((measure for measure in results.measures if measure in firsts), key=precedence, default=None)


def standings(results: Results, tests: pd.DataFrame) -> pd.DataFrame:
    """The estimates that have rivals and a target. Of each group, one `leads`, and any other is so far `behind`.

    `tests` are the differences from the baseline. Where they hold the pair of a cell and its leader, they decide
    whether it `trails`, so that no star stands against a tie. All that do not trail are `is_best`, unless none does.
    """
    rows = results.estimates.assign(distance=distances(results, results.estimates)).dropna(subset="distance")
    corrected = dict(zip(map(tuple, tests[[*KEY, "baseline", "metric"]].to_numpy()), tests["p_holm"], strict=True))
    found = {}
    for _, rivals in rows.groupby([*results.rivals_share, "measure"]):
        if len(rivals) < 2:
            continue
        records = rivals.to_dict("records")
        leader = min(records, key=lambda row: row["distance"])
        aims_at_human = pd.isna(leader["ideal"]) and math.isfinite(results.target(leader))
        human = results.human_for(leader) if aims_at_human else None
        for index, row in zip(rivals.index, records, strict=True):
            gap, (low, high, p), is_direct = _behind(results, row, leader, human)
            both_ways = ((row, leader), (leader, row)) if is_direct and row is not leader else ()
            keys = ((*(own[key] for key in KEY), results.label(base), row["measure"]) for own, base in both_ways)
            holm = next((corrected[key] for key in keys if key in corrected), None)
            is_beaten = gap > row["is_exponential"] and (trails(p, len(rivals)) if holm is None else holm < LEVEL)
            outcome = row is leader, is_beaten, gap, low, high, p, math.comb(len(rivals), 2)
            found[index] = *outcome, aims_at_human, holm is not None and len(corrected) > 1
    added = pd.DataFrame.from_dict(found, orient="index", columns=[*_COLUMNS, "aims_at_human", "is_starred_pair"])
    rows = rows.join(added.astype({"leads": bool, "trails": bool}), how="inner")
    is_decided = rows.groupby([*results.rivals_share, "measure"])["trails"].transform("any").astype(bool)
    return rows.assign(is_best=is_decided & ~rows["trails"])


def _behind(results: Results, row: Any, leader: Any, human: Any) -> tuple[float, Difference, bool]:
    """By how much a cell is farther from the aim, for perplexity as a factor. Also whether that is their difference.

    A value on the other side of the human one is set against the leader's mirror image. It must differ from both.
    """
    own, other, paired = on_shared_prompts(results, row, leader)
    outwards = np.sign(row["value"] - results.target(row)) or 1

    def against(own: Estimate, other: Estimate, style: Any, paired: bool) -> tuple[float, Difference]:
        first, second = (own, other) if outwards > 0 else (other, own)
        gap = first.value / second.value if row["is_exponential"] else first.value - second.value
        return gap, compared(first, second, style, paired) if are_comparable(row, leader) else Difference()

    gap, direct = against(own, other, row, paired)
    if human is None:
        return gap, direct, True
    reflect = (lambda h, x: h * h / x) if row["is_exponential"] else (lambda h, x: 2 * h - x)
    own, other, mirror = map(Estimate.stored, (row, leader, human))
    if are_paired(leader, human):
        mirror = mirror.mapped(reflect, other)
    else:
        mirror = mirror.mapped(lambda h: reflect(h, other.value))
    paired = are_paired(row, human)
    mirrored_gap, mirrored = against(own, mirror, row | {"is_share": row["is_share"] and paired}, paired)
    is_across = outwards * (leader["value"] - human["value"]) < 0
    gaps, bounds = (mirrored_gap, mirrored) if is_across else (gap, direct)
    return gaps, bounds._replace(p=float(np.maximum(direct.p, mirrored.p))), False
