"""The sentences that open the report, on texts whose only property is their length."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from analysis import TextMetric, compare
from analysis.comparing.differences import differences
from analysis.comparing.ties import standings
from analysis.metrics.catalogue import METRICS
from analysis.metrics.definitions import definition
from analysis.reporting.findings import findings
from analysis.runs.tasks import load_results
from analysis.tables.study import wide_layout
from tests.analysis.simulated import with_lengths, write_run


class Size(TextMetric):
    """The tokens of a text."""

    direction = 1

    def __call__(self, row):
        return len(row.tokens)


class Long(TextMetric):
    direction, is_share = 1, True

    def __call__(self, row):
        return len(row.tokens) > 30


def in_words(sentences):
    return ["".join(getattr(part, "label", part) for part in sentence) for sentence in sentences]


def found_in(folders, baseline=None):
    results = load_results(folders)[""]
    return findings(results, differences(results, baseline))


@pytest.fixture
def said(tmp_path):
    def sentences(rows, metrics=("length",), baseline=None):
        rows = with_lengths(rows) if isinstance(rows, dict) else rows
        return in_words(found_in(write_run(tmp_path / "run", rows, metrics), baseline).result)

    return sentences


def around(mean, seed, count=40):
    """Lengths with just this mean."""
    offsets = np.random.default_rng(seed).integers(1, 9, count // 2)
    return mean + np.random.default_rng(seed).permutation([*offsets, *-offsets])


def test_the_leader_its_lead_and_whether_it_is_real(said):
    lengths = {"short": around(15, 3), "long": around(40, 1), "middling": around(30, 2)}
    low, high = stats.ttest_rel(lengths["long"], lengths["middling"]).confidence_interval()
    assert said(lengths, ["length", Size]) == [
        f"long is highest in size, at 40.000, ahead of middling by 10.000 [{low:.3f}, {high:.3f}].",
        "The lead is real.",
    ]


def test_the_nearest_is_named_also_where_it_ties(said):
    first, second = said(
        {"human": around(30, 0), "near": around(32, 1), "nearest": around(31, 2), "far": around(15, 3)}
    )
    assert first.startswith("nearest is closest to human text in Length, at 31.0 against 30.0, ahead of near by 1.0 [-")
    assert second == "The lead may be chance: it ties with near."


def test_two_that_lie_on_either_side_of_human_text_are_compared_by_their_distance(said):
    first, second = said({"human": around(30, 0), "above": around(40, 1), "below": around(19, 2), "far": around(55, 3)})
    assert "ahead of below by 1.0 [-" in first and second.endswith("it ties with below.")


def test_a_perplexity_is_as_far_from_human_text_at_twice_its_value_as_at_half(said):
    values = {"human": 20, "half": 10, "nearly twice": 39, "thrice": 60}
    rows = with_lengths({name: [1] * 40 for name in values})
    noise = np.concatenate([around(0, seed) / 50 for seed in range(len(values))])
    rows["logprobs"] = (-np.log(rows["strategy"].map(values)) + noise).map(lambda logprob: [logprob])
    first, second = said(rows, ["perplexity"])
    assert first.startswith("nearly twice is closest") and f"ahead of half by a factor of {40 / 39:.2f} [" in first
    assert second.endswith("it ties with half.")


def test_texts_that_were_cut_off_come_first(said):
    rows = with_lengths({"a": [5] * 48, "b": [5] * 48}).assign(answer="1", text=["#### 1\n"] * 22 + ["so"] * 74)
    rows["finish_reason"] = ["stop"] * 22 + ["length"] * 74
    first, second, third = said(rows, ["length", "accuracy"])
    assert first.startswith("74 of the 96 texts were cut off") and third == "The lead is real."
    assert second.startswith("a is highest in Accuracy, at 45.8%, ahead of b by 45.8 points [")


def test_the_prompts_that_it_would_take_give_four_chances_in_five(tmp_path):
    first, second = around(30, 0), around(31, 1)
    ((finding,),) = found_in(write_run(tmp_path / "run", with_lengths({"a": first, "b": second}), [Size])).rest.values()
    needed = int(re.search(r"about ([\d,]+) prompts to show it, and there are 40", finding.sentences[-1][0])[1])
    gaps = np.random.default_rng(0).choice(second - first, (2_000, needed))
    assert (stats.ttest_1samp(gaps, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.05)
    assert (finding.aim, finding.definition) == ("higher is better", "The tokens of a text.")


def test_equal_strategies_are_seldom_ranked(tmp_path):
    random = np.random.default_rng(0)
    rows = with_lengths({f"{trial}.{n}": random.integers(1, 40, 20) for trial in range(60) for n in range(5)})
    rows["variant"] = rows.strategy.str.partition(".")[0]
    humans = [with_lengths({"human": [60] * 20}).assign(variant=str(trial)) for trial in range(60)]
    results = load_results(write_run(tmp_path / "run", pd.concat([*humans, rows]), ["length"]))[""]
    assert standings(results, differences(results, None)).query("is_best").variant.nunique() <= 4


def test_every_metric_explains_itself():
    assert [name for name in [*METRICS, "pass@8", "maj@4", "best@2"] if not definition(name)] == []


@pytest.mark.parametrize("count", [2, 4])
def test_each_run_has_a_sentence_while_there_is_room(tmp_path, count):
    rows = with_lengths({"human": around(30, 0), "near": around(30, 1), "short": around(15, 2)})
    runs = [write_run(tmp_path / f"r{n}", rows.assign(model=f"m{n}"), ["length"]) for n in range(count)]
    found = found_in(runs)
    assert list(found.rest) == [f"r{n}, m{n}" for n in range(count)]
    if count == 2:
        assert [sentence[:22] for sentence in in_words(found.result)] == [f"r{n}, m{n}: near is closes" for n in (0, 1)]
    else:
        assert in_words(found.result) == ["near leads in Length in 4 of the 4 groups below, and in 4 the lead is real."]


CELLS = st.lists(st.tuples(st.integers(24, 38), st.sampled_from([0, 2, 5, 9])), min_size=2, max_size=5)


@settings(max_examples=40)
@given(
    CELLS, st.sampled_from([3, 12, 40]), st.sampled_from([Size, Long, "length"]), st.integers(0, 4), st.integers(0, 99)
)
def test_findings_agree_with_themselves_the_table_and_compare(tmp_path_factory, cells, prompts, metric, base, seed):
    random = np.random.default_rng(seed)
    lengths = {f"s{n}": mean + random.integers(-spread, spread + 1, prompts) for n, (mean, spread) in enumerate(cells)}
    baseline, means = f"s{base % len(cells)}", {name: own.mean() for name, own in lengths.items()}
    if metric == "length":
        lengths = {"human": (human := random.integers(25, 36, prompts))} | lengths
        merits = {name: -abs(mean - human.mean()) for name, mean in means.items()}
    else:
        merits = means if metric is Size else {name: (own > 30).mean() for name, own in lengths.items()}
    folder = write_run(tmp_path_factory.mktemp("random") / "run", with_lengths(lengths), [metric, "distinct_1"])
    found = found_in(folder, baseline)
    said, table = " ".join(in_words(found.result)), wide_layout(load_results(folder), baseline=baseline)
    bold, starred = ({row[0].text for row in table.rows if getattr(row[1], mark)} for mark in ("is_best", "differs"))
    best = {name for name, merit in merits.items() if merit > max(merits.values()) - 1e-9}

    assert len(found.result) <= 3 and found.result == found.rest[""][0].sentences[: len(found.result)]
    assert not bold or best <= bold
    if len(best) > 1:
        assert "none leads" in said and "real" not in said
        return
    (leader,), second = best, re.search(r"ahead of (s\d)", said)[1]
    assert said.startswith(leader) and merits[second] == pytest.approx(sorted(merits.values())[-2])
    assert ("lead is real" in said) == (bold == best) != ("may be chance" in said)
    if ties := re.findall(r"s\d", said.partition("ties with")[2]):
        assert set(ties) == (bold or set(merits)) - best
    interval = re.search(r"\[(\S+), (\S+)\]", said)
    if "lead is real" in said:
        assert float(interval[1]) >= 0
        against = compare(folder, baseline=leader, metrics=getattr(metric, "name", metric)).differences
        assert (against[against.strategy != "human"].p < 0.05).all()
    if metric != "length":
        gap = compare(folder, baseline=second).differences.query("strategy == @leader").iloc[0]
        scale = 100 if metric is Long else 1
        assert list(map(float, interval.groups())) == pytest.approx(
            [scale * gap.ci_low, scale * gap.ci_high], abs=0.051
        )
        for other in set(merits) - best if leader == baseline else {baseline}:  # a star never stands against a tie
            assert ((other if leader == baseline else leader) in starred) == (bool(bold) and other not in bold)
