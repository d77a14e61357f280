import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import AnalysisError, TextMetric, compare
from analysis.comparing.differences import compared, holm
from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import subsets
from benchmarks.coverage import draw_prompts, draw_texts
from tests.analysis.simulated import with_lengths, write_run

METRICS = ["perplexity", "self_bleu2", "distinct_2", "repetition"]


class Size(TextMetric):
    direction = 1

    def __call__(self, row):
        return len(row.tokens)


@pytest.mark.slow
def test_two_seeds_of_one_strategy_differ_one_time_in_twenty(tmp_path):
    random = np.random.default_rng(0)
    trials = [draw_prompts(random, 30) for _ in range(150)]
    for seed in "ab":
        rows = pd.concat(draw_texts(random, prompts, str(trial)) for trial, prompts in enumerate(trials))
        write_run(tmp_path / seed, rows, METRICS)
    found = compare([tmp_path / "a", tmp_path / "b"], baseline="run=a").differences
    assert len(found) == 150 * len(METRICS) and found.paired.all()
    assert 0.02 < (found.p < 0.05).mean() < 0.065
    assert ((found.p < 0.05) == ((found.ci_low > 0) | (found.ci_high < 0))).all()
    assert found.p_holm.min() > 0.05


def test_a_planted_difference_is_found_and_pairing_is_what_finds_it(tmp_path):
    random = np.random.default_rng(0)
    prompts = draw_prompts(random, 80)
    base, planted = draw_texts(random, prompts, "base"), draw_texts(random, prompts, "s", looping=0.7, harder=1.12)
    found = compare(write_run(tmp_path / "a", pd.concat([base, planted]), METRICS)).differences.set_index("metric")
    assert (found.p_holm[["perplexity", "distinct_2", "repetition"]] < 0.05).all()
    assert found.difference.repetition > 0 > found.difference.distinct_2
    apart = compare(
        write_run(tmp_path / "b", pd.concat([base, planted[1:].assign(prompt_id=planted.prompt_id[1:] + 100)]), METRICS)
    )
    assert not apart.differences.paired.any() and apart.differences.p[0] > 0.05
    assert [warning.partition(":")[0] for warning in apart.warnings] == ["Unlike prompts", "Unlike n"]


def test_a_difference_of_means_is_the_paired_t_test(tmp_path):
    a, b = [5, 9, 14, 3, 8, 8], [7, 9, 17, 4, 8, 12]
    (row,) = compare(write_run(tmp_path / "r", with_lengths({"a": a, "b": b}), ["length"])).differences.itertuples()
    expected = stats.ttest_rel(b, a)
    assert (row.p, row.ci_low, row.ci_high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_cells_that_each_lack_a_prompt_are_paired_on_the_others(tmp_path):
    a, b = [50, 9, 14, 3, 8, 8, 20], [7, 10, 17, 4, 8, 12, 90]
    rows = with_lengths({"a": a, "b": b}).assign(prompt_id=[*range(7)] * 2).iloc[1:-1]
    found = compare(write_run(tmp_path / "r", rows, ["length"]))
    (row,), expected = found.differences.itertuples(), stats.ttest_rel(b[1:-1], a[1:-1])
    assert (row.p, row.ci_low, row.ci_high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert row.paired and row.difference == pytest.approx(9 / 5) and "prompts that both" in found.warnings[0]


@pytest.mark.parametrize(("prompts", "p", "low"), [(4, 0.125, -np.inf), (7, 2**-6, 3)])
def test_equal_differences_have_an_interval_that_agrees_with_their_sign_test(tmp_path, prompts, p, low):
    rows = with_lengths({"a": range(1, prompts + 1), "b": range(4, prompts + 4)})
    (row,) = compare(write_run(tmp_path / "r", rows, ["length"])).differences.itertuples()
    assert (row.p, row.ci_low) == pytest.approx((p, low))


def test_a_difference_of_shares_stays_within_the_possible(tmp_path):
    rows = with_lengths({"a": [1] * 9, "b": [1] * 9}).assign(text=["0"] * 9 + ["1"] * 9, answer="1")
    (row,) = compare(write_run(tmp_path / "r", rows, ["accuracy"])).differences.itertuples()
    assert 0 < row.ci_low < row.difference == row.ci_high == 1


def test_a_metric_that_depends_on_n_is_not_tested_against_far_fewer_texts(tmp_path):
    random = np.random.default_rng(0)
    prompts = draw_prompts(random, 20)
    rows = pd.concat([draw_texts(random, prompts, "human"), draw_texts(random, prompts, "s", 4)])
    found = compare(write_run(tmp_path / "r", rows, ["distinct_2", "self_bleu2"]))
    assert found.differences.p.isna().tolist() == [True, False] and "less: distinct_2." in found.warnings[0]


def test_a_vote_of_k_samples_costs_k_samples(tmp_path):
    rows = with_lengths({"a": [1] * 3, "b": [1] * 3}).assign(text="1", answer="1", cost=10)
    rows = pd.concat(rows.assign(sample=sample) for sample in range(8))
    folder = write_run(tmp_path / "r", rows, ["accuracy", "maj@4", "majority_vote", "cost"])
    for quality, cost in {"accuracy": 10, "maj@4": 40, "majority_vote": 80}.items():
        assert compare(folder, quality=quality, diversity="cost").frontier.cost.tolist() == [cost] * 2


def test_an_unpaired_difference_has_the_variance_of_both_sides(tmp_path):
    a, b = [5, 9, 14, 3, 8, 8, 20], [7, 9, 11, 10, 8, 12]
    rows = with_lengths({"a": a, "b": b}).assign(prompt_id=range(13))
    (row,) = compare(write_run(tmp_path / "r", rows, ["length"])).differences.itertuples()
    welch = stats.ttest_ind(b, a, equal_var=False).statistic
    assert not row.paired and row.p == pytest.approx(2 * stats.t.sf(abs(welch), len(b) - 1))


def test_four_prompts_of_twenty_that_differ_in_a_share_prove_nothing(tmp_path):
    """McNemar's exact test gives 0.125 here, where a plain paired t-test would give 0.04."""
    rows = with_lengths({"a": [2] * 20, "b": [6] * 4 + [2] * 16})
    (row,) = compare(write_run(tmp_path / "r", rows, ["repetition"])).differences.itertuples()
    assert row.difference == pytest.approx(0.2) and 0.05 < row.p < 0.15


def test_a_ratio_of_perplexities_is_the_paired_t_test_of_the_log_loss(tmp_path):
    """The second is higher on all eight prompts, but their spread hides that from a test of the difference."""
    low = np.array([0.4, 0.9, 1.3, 2.0, 2.6, 3.3, 3.9, 4.4])
    high = np.array([4.3, 1.6, 3.9, 2.4, 5.7, 4.5, 5.4, 8.4])
    rows = with_lengths({"a": [1] * 8, "b": [1] * 8}).assign(logprobs=[[-loss] for loss in (*low, *high)])
    (row,) = compare(write_run(tmp_path / "r", rows, ["perplexity"])).differences.itertuples()
    expected = stats.ttest_rel(high, low)
    assert row.p == pytest.approx(expected.pvalue) and row.p < 0.005
    assert (row.ratio_low, row.ratio_high) == pytest.approx(np.exp(expected.confidence_interval()))


@pytest.mark.parametrize("prompts", [8, 40])
def test_the_test_of_a_ratio_keeps_its_level_on_skewed_losses_and_agrees_with_its_interval(prompts):
    """A prompt's loss is log-normal, and its two texts' lengths and losses vary around it."""
    random, found = np.random.default_rng(0), []
    for _ in range(1_000):
        lengths = random.integers(8, 60, (2, prompts))
        losses = lengths * random.lognormal(0.7, 0.6, prompts) * random.lognormal(0, 0.4, (2, prompts))
        left_out = np.exp((losses.sum(1, keepdims=True) - losses) / (lengths.sum(1, keepdims=True) - lengths))
        values = np.exp(losses.sum(1) / lengths.sum(1))
        sides = (
            Estimate(value, prompts, prompts=prompts, left_out=own) for value, own in zip(values, left_out, strict=True)
        )
        found.append(compared(*sides, {"is_exponential": True}, paired=True))
    low, high, p = np.array(found).T
    assert 0.025 < (p < 0.05).mean() < 0.065
    assert ((p < 0.05) == ((low > 1) | (high < 1))).all()


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005, 0.6])), [0.04, 0.09, 0.09, 0.025, 0.6])


def test_baselines_across_variants_and_runs(tmp_path):
    rows = with_lengths({"human": [5] * 4, "a": [6] * 4, "b": [8] * 4})
    longer = rows.assign(variant="long", tokens=rows.tokens * 2)
    first = write_run(tmp_path / "one" / "run", pd.concat([rows, longer]), ["length"])
    second = write_run(tmp_path / "two" / "run", rows, ["length"], max_new_tokens=61)
    assert compare(first).differences.difference.tolist() == [1, 3, 2, 6]
    assert compare(first, baseline="variant=default").differences.difference.tolist() == [6, 8]
    both = compare([first, second])
    assert both.differences.run.tolist() == ["one/run"] * 4 + ["two/run"] * 2
    assert both.warnings[0].startswith("Unlike lengths: max_new_tokens is 60 for a in one/run; 61")
    with pytest.raises(AnalysisError, match="unknown strategy 'c'"):
        compare(first, baseline="c")


def test_runs_with_other_text_under_the_same_ids_are_flagged(tmp_path):
    rows = with_lengths({"a": [5, 6]})
    runs = [write_run(tmp_path / text, rows.assign(prompt=text), ["length"]) for text in "xy"]
    assert "not the same text" in compare(runs).warnings[0]


@pytest.mark.parametrize("prompt", ["the same", "another"])
def test_runs_of_two_seeds_or_two_datasets_are_compared_each_apart_and_named(tmp_path, decodelab, prompt):
    cells, runs = {name: {"family": "f"} for name in ("long", "short")}, []
    for name, size, text in (("a", 10, "the same"), ("b", 30, prompt)):
        rows = with_lengths({"long": [size] * 8, "short": [size - 5] * 8}).assign(prompt=text, logprobs=[[-1.0]] * 16)
        runs.append(write_run(tmp_path / name, rows, [Size, "perplexity"], cells))
    found = compare(runs, diversity="size", objective="size")
    assert found.frontier.query("on_frontier")[["run", "strategy"]].to_numpy().tolist() == [
        ["a", "long"],
        ["b", "long"],
    ]
    assert found.best_of_n.query("budget == 2").set_index("run").value.to_dict() == {"a": 10, "b": 30}
    assert found.differences.paired.all() and "unpaired" not in decodelab("compare", *runs).stdout


def test_unlike_graders_and_metrics_are_flagged(tmp_path):
    rows = with_lengths({"a": [5, 6]})
    runs = [
        write_run(tmp_path / grader, rows, metrics, measuring={"grader": grader, "answer_pattern": None})
        for grader, metrics in (("number", ["length"]), ("math", ["length", "repetition"]))
    ]
    assert compare(runs).warnings == ["Unlike metrics: not all runs have repetition.", "Unlike graders: math; number."]


def test_the_frontier_holds_the_cells_that_nothing_beats_in_both(tmp_path):
    points = {"human": (9, 0), "a": (1, 1), "b": (2, 2), "c": (2, 3), "d": (4, 3), "same": (4, 3), "e": (3, 5)}
    rows = with_lengths({name: [size] for name, (size, _) in points.items()})
    rows["logprobs"] = [[-loss] for _, loss in points.values()]
    found = compare(write_run(tmp_path / "r", rows, [Size, "perplexity"]), diversity="size").frontier
    assert found.strategy[found.on_frontier].tolist() == ["a", "b", "d", "same"]


def test_best_of_n_equals_enumeration(tmp_path):
    lengths = np.random.default_rng(0).random((4, 12)).argsort(axis=1) * 7 % 11 + np.arange(4)[:, None] // 2
    cells = {str(setting): {"family": "f"} for setting in range(4)}
    run = write_run(tmp_path / "r", with_lengths(dict(zip(cells, lengths, strict=True))), [Size], cells)
    halves = [half for half in subsets(12).T if half.sum() == 6]
    for row in compare(run).best_of_n.itertuples():
        results = []
        for half, tried in itertools.product(halves, itertools.combinations(lengths, row.budget)):
            best = max(own[half].sum() for own in tried)
            results.append(np.mean([own[~half].mean() for own in tried if own[half].sum() == best]))
        assert row.value == pytest.approx(np.mean(results))
    assert row.budget == 4


def test_more_tries_of_one_and_the_same_setting_earn_nothing(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 40, (8, 12, 40))
    rows = with_lengths({f"{f}.{s}": own for f, family in enumerate(lengths) for s, own in enumerate(family)})
    cells = {name: {"family": name[0]} for name in rows.strategy}
    curve = compare(write_run(tmp_path / "r", rows, [Size], cells)).best_of_n.groupby("budget").value.mean()
    luck = lengths.mean(axis=2).max(axis=1).mean() - lengths.mean()
    assert abs(curve[12] - curve[1]) < 0.4 * luck


def test_with_a_human_row_the_goal_is_to_come_close(tmp_path):
    rows = with_lengths({"human": [10] * 8, "near": [9] * 8, "far": [15] * 8})
    run = write_run(tmp_path / "r", rows, [Size], {name: {"family": "f"} for name in ("near", "far")})
    assert compare(run).best_of_n.value.tolist() == pytest.approx([3, 1])
