import numpy as np
import pytest
from scipy import stats

from analysis import AnalysisError, compare
from analysis.comparing.differences import differences
from analysis.reporting.findings import findings
from analysis.runs.tasks import load_results
from tests.analysis.comparing.test_compare import Size
from tests.analysis.simulated import with_lengths, write_run

RANDOM = np.random.default_rng(0)
HARDNESS = RANDOM.integers(0, 20, 30)
CELLS = {  # each one's cost and mean quality
    "greedy": (10, 5),
    "top_p(0.9) | majority(2)": (20, 4),
    "top_p(0.9) | majority(8)": (80, 22),
    "top_p(0.9) | step_beam(2, 1)": (25, 12),
    "top_p(0.9) | step_beam(4, 2, trees=2)": (125, 17),
    "top_p(0.5) | majority(20)": (200, 30),
}
QUALITY = {label: HARDNESS + mean + RANDOM.integers(0, 3, 30) for label, (_, mean) in CELLS.items()}
VOTE, BEAM = "top_p(0.9) | majority(…)", "top_p(0.9) | step_beam(…, …)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows = with_lengths(QUALITY)
    rows["cost"] = rows.strategy.map(lambda label: CELLS[label][0])
    rows["reward_calls"] = rows.cost * rows.strategy.str.contains("beam") / 5
    rows["logprobs"] = rows.tokens.map(lambda tokens: [len(tokens) - 100.0])
    return write_run(tmp_path_factory.mktemp("budgets") / "run", rows, [Size, "coherence", "cost", "reward_calls"])


def test_a_method_between_two_settings_is_their_mixture_and_is_tested_in_pairs(folder):
    found = compare(folder, quality="size", budget=35).at_budget.set_index("method")
    _, few, many, narrow, wide, _ = QUALITY.values()
    vote, beam = 0.75 * few + 0.25 * many, 0.9 * narrow + 0.1 * wide
    assert found.index.tolist() == [BEAM, VOTE, "greedy", "top_p(0.5) | majority(20)"]
    np.testing.assert_allclose(found.value, [beam.mean(), vote.mean(), QUALITY["greedy"].mean(), np.nan])
    np.testing.assert_allclose(found[["cost", "reward_calls"]][:3], [[35, 7], [35, 0], [10, 0]])
    test = stats.ttest_rel(beam, vote)
    gap = found.loc[VOTE, ["behind_low", "behind_high", "p"]].tolist()
    assert gap == pytest.approx([*test.confidence_interval(), test.pvalue])
    assert found.trails.tolist() == [False, True, True, False]


def test_by_default_the_budget_is_the_most_that_every_curve_reaches_and_the_report_agrees(folder, decodelab):
    found = compare(folder).at_budget
    assert (found.budget == 80).all() and found.method[0] == VOTE and found.cells[0] == "top_p(0.9) | majority(8)"
    (results,) = load_results(folder).values()
    opening, leader, *_ = findings(results, differences(results, None)).result[-1]
    assert (opening, leader.label) == ("At an equal cost of up to 80 tokens a text, ", VOTE)
    assert "At equal cost" in decodelab("compare", folder).stdout
    assert decodelab("compare", folder, "--budget=35", "--format=csv").stdout.splitlines()[1].count("step_beam") == 3


def test_a_budget_needs_costs_and_a_size(folder, tmp_path):
    with pytest.raises(AnalysisError, match="needs the metric cost"):
        compare(write_run(tmp_path / "r", with_lengths(QUALITY), [Size]), budget=10)
    with pytest.raises(AnalysisError, match="above 0"):
        compare(folder, budget=0)
