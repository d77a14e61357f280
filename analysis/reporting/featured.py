"""Picks a few cells to show where there is no room for all."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from analysis.comparing.ties import distances, main_measure
from analysis.keys import ARM, HUMAN, KEY
from analysis.metrics.base.texts import Texts
from analysis.runs.results import Results

_FEATURED = 4


def _ranking(results: Results) -> pd.DataFrame:
    """The cells with their distance from the aim, in the measure that the findings lead with."""
    rows = results.estimates[results.estimates["measure"] == main_measure(results)]
    return rows[KEY].assign(rank=distances(results, rows))


def featured(results: Results) -> pd.DataFrame:
    """A few cells of each run's first model and variant, for the token figures and the texts' first view.

    They are the human row, the closest of each of the closest families, and the farthest of all.
    """
    ranking, picked = _ranking(results), []
    for _, of_run in results.cells.groupby("run", sort=False):
        ranked = of_run.merge(of_run.iloc[:1][ARM]).merge(ranking, how="left").sort_values("rank", kind="stable")
        humans, others = ranked[ranked["strategy"] == HUMAN], ranked[ranked["strategy"] != HUMAN]
        near = pd.concat([others.drop_duplicates("family"), others.iloc[:: max(1, len(others) // 3)], others])
        near = near.drop(others.index[-1:]).drop_duplicates(KEY).head(max(1, _FEATURED // len(results.runs) - 1))
        picked += [humans.head(1), near, others.tail(1)]
    return pd.concat(picked, ignore_index=True)


def texts_of(results: Results, cells: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[Any, Texts]]:
    """Each of some cells that has stored rows, with these columns of them."""
    folders = {run.name: run.folder for run in results.runs}
    for (run, model, variant), of_arm in cells.groupby(["run", *ARM], sort=False):
        folder = folders[str(run)]
        records = of_arm.to_dict("records")
        rows = folder.rows(
            columns, None, model=[model], variant=[variant], strategy=list(map(results.setting, records))
        )
        tokenizer = folder.tokenizer(str(model))
        for cell in records:
            if len(own := rows[rows["strategy"] == results.setting(cell)]):
                yield cell, Texts(own, tokenizer=tokenizer)
