from pathlib import Path

import pandas as pd
import pytest

from experiments import ExperimentError, calibrate, load_config
from experiments.workflows.parameter_search import ParameterSearch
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


def test_a_whole_number_stays_whole(study):
    row = search("strategies=['top_k([16, 200])']", metric="kept_size", target=40.0)
    assert (row.strategy, row.value, row.matched) == ("top_k(40)", 40, True)


@pytest.mark.parametrize(("values", "middle"), [([10, 10000], 316), ([10, 100], 55)], ids=["wide", "narrow"])
@pytest.mark.parametrize("metric", [[1.0, 3.0], [3.0, 1.0]], ids=["rising", "falling"])
def test_only_a_wide_range_is_searched_on_a_log_scale(values, middle, metric):
    """Halfway between two measured values lies the geometric mean of their parameters, or else the arithmetic one."""
    family = ParameterSearch.of(f"top_k({values})", {})
    measured = dict(zip(family.labels, metric, strict=True))
    assert family.best(measured, 2.0) == middle and family.best(measured, 3.5) is None
    family.refine(measured, 2.0)
    assert family.tried == ([10, 100, 1000, 10000] if middle == 316 else [10, 40, 70, 100])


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
