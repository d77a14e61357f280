from pathlib import Path

import pandas as pd
import pytest

from experiments import ExperimentError, calibrate, load_config
from tests.experiments.runs import go


def search(*overrides, **settings):
    return calibrate(load_config("study.yaml", overrides), "found", quiet=True, **settings).iloc[0]


def test_a_known_parameter_is_found_again_and_checked_on_a_fresh_seed(study):
    size = ["samples=24", "batch_size=168", "data.prompt_tokens=null"]
    target = go(*size, "strategies=temperature(1.3)", "seed=9", "metrics=perplexity").metrics.value[0]
    row = search(*size, "strategies=['temperature([0.5, 1, 2])']", target=target)
    assert row.parameter == pytest.approx(1.3, abs=0.07) and row.strategy == f"temperature({row.parameter})"
    assert row.matched and len(pd.read_csv("found/search/cells.csv")) == 5
    assert load_config("found/check/config.yaml").seed == 1
    assert pd.read_csv("found/check/metrics.csv").value[0] == pytest.approx(row.value)


def test_a_whole_number_is_searched_over_a_wide_range(study):
    row = search("strategies=['top_k([1, 16, 200])']", metric="kept_size", target=40.0, rounds=3)
    assert row.strategy in ("top_k(39)", "top_k(40)")


def test_the_human_value_is_the_default_target_and_one_out_of_reach_is_an_error(study, decodelab):
    result = decodelab("calibrate", study, "--strategy", "top_p([0.1, 0.2, 0.3])", "--out", "found")
    assert result.exit_code == 2 and "out of reach" in result.stderr
    (row,) = pd.read_csv("found/calibration.csv").itertuples()
    assert row.target == pd.read_csv("found/search/metrics.csv").value[0] and not row.matched


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["strategies=top_p(0.9)"], "exactly one of its numbers as a list"),
        (["strategies=['temperature([1, 2]) | top_p([0.5, 1])']"], "exactly one"),
        (["strategies=['top_p([0.5, 1])']", "data.prompt_tokens=null"], "no human perplexity"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused_before_any_work(study, overrides, message):
    with pytest.raises(ExperimentError, match=message):
        search(*overrides)
    assert not Path("found").exists()
