import re

import numpy as np
import pandas as pd
import pytest

from analysis import measure


def features(random, count, tilt=0.0):
    """Topics in 24 dimensions, of which `tilt` favours the first."""
    centres, weights = np.random.default_rng(1).normal(size=(12, 24)), np.exp(-tilt * np.arange(12))
    return centres[random.choice(12, count, p=weights / weights.sum())] + 0.7 * random.normal(size=(count, 24))


def mauve(human, model):
    rows = [
        {"model": "m", "variant": "v", "strategy": strategy, "tokens": [1] * bool(len(own)), "features": own}
        for strategy, side in (("human", human), ("s", model))
        for own in side
    ]
    return measure(pd.DataFrame(rows), ["mauve"]).cells.iloc[1]


@pytest.mark.parametrize("tilt", [0, 0.15, 0.6])
def test_mauve_agrees_with_the_authors_package_within_the_spread_of_its_seeds(tilt):
    package = pytest.importorskip("mauve", reason="parity tests need the peers extra")
    random = np.random.default_rng(0)
    human, model = features(random, 300), features(random, 300, tilt)
    theirs = [package.compute_mauve(human, model, kmeans_max_iter=50, seed=seed).mauve for seed in range(0, 100, 10)]
    assert min(theirs) <= mauve(human, model).value <= max(theirs)


def test_the_same_texts_score_one_and_disjoint_ones_next_to_nothing():
    human = features(np.random.default_rng(0), 60)
    assert mauve(human, human).value == pytest.approx(1)
    assert mauve(human + 9, human - 9).value < 0.01


def test_the_spread_of_the_seeds_and_empty_texts_are_reported():
    random = np.random.default_rng(0)
    row = mauve(features(random, 80), [*features(random, 79, 0.2), []])
    low, high = map(float, re.match(r"(\S+) to (\S+) over 5 clustering seeds", row.note).groups())
    assert low < row.value < high and row.ci_low < row.value < row.ci_high
    assert row.n == 79 and "1 of 80 texts empty, left out" in row.note
    assert "needs 20 or more" in mauve(features(random, 80), features(random, 19)).note
