"""The metrics by name, and their evaluation over the cells of a run."""

import dataclasses
import difflib
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from analysis.likelihood import perplexity
from analysis.repetition import repetition, repetition_degen
from analysis.self_bleu import self_bleu
from analysis.speculation import acceptance_rate
from analysis.texts import CELL, Estimate, Texts
from analysis.zipf import zipf


@dataclasses.dataclass(frozen=True)
class Metric:
    """A pure function of a cell's stored generations, and how tables show it."""

    compute: Callable[[Texts], Estimate]
    heading: str
    decimals: int = 2
    is_rate: bool = False
    """Stored as a fraction, shown as a percentage."""
    has_scorer: bool = False
    """Whether the value rests on a model's probabilities."""


METRICS = {
    "perplexity": Metric(perplexity, "Perplexity", has_scorer=True),
    **{f"self_bleu{n}": Metric(functools.partial(self_bleu, order=n), f"Self-\nBLEU{n}", 3) for n in range(1, 6)},
    "zipf": Metric(zipf, "Zipf"),
    "repetition": Metric(repetition, "Repetition\n%", 1, is_rate=True),
    "repetition_degen": Metric(repetition_degen, "Degen\nrep. %", 1, is_rate=True),
    "acceptance_rate": Metric(acceptance_rate, "Accepted\n%", 1, is_rate=True),
}


class Measurements(NamedTuple):
    cells: pd.DataFrame
    """One row a cell and metric: the content of `metrics.csv`."""
    texts: pd.DataFrame
    """One row a text, with a column for each metric that has per-text values."""


def find_metric(name: str) -> Metric:
    """Look a metric up, or raise a ValueError that suggests the nearest name."""
    if name not in METRICS:
        nearest = difflib.get_close_matches(name, METRICS, n=1)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise ValueError(f"unknown metric {name!r}. {hint}The metrics are {', '.join(METRICS)}")
    return METRICS[name]


def measure(generations: pd.DataFrame, metrics: Sequence[str]) -> Measurements:
    """Evaluate `metrics` on each cell of `generations`, a table with the columns of a run's `generations/`."""
    chosen = {name: find_metric(name) for name in metrics}
    values, per_text = [], []
    for key, rows in generations.reset_index(drop=True).groupby(CELL, sort=False, dropna=False):
        cell, texts = dict(zip(CELL, key, strict=True)), Texts(rows)
        estimates = {name: metric.compute(texts) for name, metric in chosen.items()}
        values += [
            {
                **cell,
                "metric": name,
                "scorer": cell["model"] if chosen[name].has_scorer else "",
                "value": estimate.value,
                "ci_low": math.nan,
                "ci_high": math.nan,
                "n": estimate.n,
                "note": estimate.note,
            }
            for name, estimate in estimates.items()
        ]
        own = {name: estimate.per_text for name, estimate in estimates.items() if estimate.per_text is not None}
        per_text.append(rows.filter([*CELL, "prompt_id", "sample"]).join(pd.DataFrame(own, index=rows.index)))
    return Measurements(pd.DataFrame(values), pd.concat(per_text, ignore_index=True))
