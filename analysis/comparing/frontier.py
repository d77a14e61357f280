"""The cells that no other beats in both quality and diversity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.keys import HUMAN, KEY
from analysis.metrics.base.notation import name_in
from analysis.metrics.catalogue import samples_used
from analysis.runs.results import Results

# The defaults: the first of each that was measured. Beyond these, quality is any metric that has an ideal.
_QUALITY = ("accuracy", "pass@1", "bleu", "chrf", "rouge_l", "bertscore", "coherence", "perplexity", "mauve")
_DIVERSITY = (
    "semantic_diversity",
    *(f"self_bleu{n}" for n in (4, 3, 5, 2, 1)),
    *("sample_self_bleu4", "unique_samples", "diversity", "diversity_simctg"),
    *(f"distinct_{n}" for n in (2, 3, 4, 1)),
)


def axes(results: Results, quality: str | None, diversity: str | None) -> tuple[str, str] | None:
    """The two measures, or None if one was neither given nor has a default among those measured."""

    def choose(given: str | None, defaults: Sequence[str]) -> str | None:
        valued = set(map(name_in, results.estimates.dropna(subset="value")["metric"]))
        name = given or next((default for default in defaults if default in valued), None)
        if name is None:
            return None
        first = results.one(name).iloc[0]
        if not first["direction"]:
            raise AnalysisError(f"neither more nor less {name} is better, so it cannot span a frontier")
        return str(first["measure"])

    with_a_best = results.estimates["metric"][results.estimates["ideal"].notna()].map(name_in)
    first, second = (
        choose(quality, [*_QUALITY, *(name for name in with_a_best if name != diversity)]),
        choose(diversity, _DIVERSITY),
    )
    if first and first == second:
        raise AnalysisError(f"a frontier needs two metrics, and {first} is both the quality and the diversity")
    return (first, second) if first and second else None


def spanning(results: Results, measures: Sequence[str]) -> list[pd.DataFrame]:
    """The estimates of two measures. Beside a metric of k samples, the cost is that of all k."""
    sides = [results.one(measure) for measure in measures]
    for place, (own, other) in enumerate([sides, sides[::-1]]):
        name = other["metric"].iloc[0]
        samples = own["texts"] / own["prompts"] if name == "majority_vote" else samples_used(name)
        if own["metric"].iloc[0] == "cost" and samples is not None:
            scaled = {column: own[column] * samples for column in ("value", "ci_low", "ci_high")}
            sides[place] = own.assign(**scaled)
    return sides


def frontier(results: Results, measures: tuple[str, str] | None) -> pd.DataFrame:
    """The cells that have both values, and whether each is on the frontier among its rivals."""
    if measures is None:
        return pd.DataFrame(columns=[*KEY, "on_frontier"])
    first, second = (rows.dropna(subset="value") for rows in spanning(results, measures))
    points = first[[*KEY, "value"]].merge(second[[*KEY, "value"]], on=KEY).set_axis([*KEY, *measures], axis=1)
    points["on_frontier"] = False
    signs = [results.one(measure)["direction"].iloc[0] for measure in measures]
    for _, rivals in points[points["strategy"] != HUMAN].groupby(results.rivals_share):
        merits = rivals[list(measures)].to_numpy() * signs
        beaten = [np.any((merits >= merit).all(axis=1) & (merits > merit).any(axis=1)) for merit in merits]
        points.loc[rivals.index, "on_frontier"] = np.logical_not(beaten)
    return points
