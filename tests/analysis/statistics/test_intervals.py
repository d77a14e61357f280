"""Seeded simulations. `python -m benchmarks.coverage` runs larger ones."""

import numpy as np
import pandas as pd
import pytest

from analysis import measure
from benchmarks.coverage import coverage, draw_prompts, draw_texts
from tests.analysis.simulated import with_lengths


@pytest.mark.parametrize(
    ("samples", "metrics"),
    [
        (1, ["perplexity", "self_bleu2", "distinct_2", "singleton_1", "zipf", "repetition", "diversity"]),
        (4, ["perplexity", "accuracy", "pass@2", "majority_vote"]),
    ],
)
def test_intervals_cover_the_expectation(samples, metrics):
    random = np.random.default_rng(0)
    rows = pd.concat(draw_texts(random, draw_prompts(random, 40), str(trial), samples) for trial in range(200))
    covered = coverage(measure(rows, metrics).cells)
    assert len(covered) == len(metrics) and covered.between(0.90, 0.98).all(), covered


def test_more_samples_of_the_same_texts_add_no_certainty():
    random = np.random.default_rng(0)
    once = draw_texts(random, draw_prompts(random, 30))
    metrics, copies = ["perplexity", "self_bleu2", "length", "accuracy"], [once.assign(sample=n) for n in range(5)]
    first, second = (measure(rows, metrics).cells[["ci_low", "ci_high"]] for rows in (once, pd.concat(copies)))
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_a_rate_of_zero_has_an_upper_bound():
    rows = with_lengths({"s": [3] * 100}).assign(text="a b c")
    for row in measure(rows, ["repetition", "rep_2"]).cells.itertuples():
        assert row.value == row.ci_low == 0 and 0.03 < row.ci_high < 0.05  # the rule of three gives 0.03


def test_a_mean_of_symmetric_values_gets_students_interval():
    (row,) = measure(with_lengths({"s": [10, 12, 14, 16, 18]}), ["length"]).cells.itertuples()
    assert (row.ci_low, row.ci_high) == pytest.approx((14 - 2.776445 * 2**0.5, 14 + 2.776445 * 2**0.5))
