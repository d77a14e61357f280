import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis import measure
from analysis.table import print_table


def frame(tokens, **columns):
    return pd.DataFrame({"model": "m", "variant": "default", "strategy": "s", "tokens": tokens, **columns})


def result(metric, tokens, **columns):
    return measure(frame(tokens, **columns), [metric]).cells.iloc[0]


SHORT = st.lists(st.integers(0, 3), max_size=9)
LOOPY = st.builds(lambda start, phrase, times: start + phrase * times, SHORT, SHORT, st.sampled_from([1, 2, 3, 4, 51]))


def copies_at_the_end(ids, period):
    return max(times for times in range(len(ids) + 1) if times == 0 or ids[-period * times :] == ids[-period:] * times)


@settings(max_examples=150)
@given(LOOPY)
def test_repetition_equals_brute_force(ids):
    loops = any(ids[-3 * period :] == ids[-period:] * 3 for period in range(2, len(ids) // 3 + 1))
    assert result("repetition", [ids]).value == loops


@settings(max_examples=50)
@given(LOOPY)
def test_repetition_degen_equals_brute_force(ids):
    copies, shortness = max((copies_at_the_end(ids, period), -period) for period in range(1, 91))
    assert result("repetition_degen", [ids]).value == (copies >= 2 and (-shortness >= 3 or copies > 50))


def test_a_final_end_of_sequence_id_counts_for_perplexity_alone():
    columns = {"finish_reason": ["eos", None], "logprobs": [[0] * 6 + [-14], [0] * 7]}
    tokens = [[1, 2, 1, 2, 1, 2, 9]] * 2
    assert result("repetition", tokens, **columns).value == 0.5
    assert result("perplexity", tokens, **columns).value == pytest.approx(math.e)


def test_perplexity_pools_tokens_not_texts():
    assert result("perplexity", [[1], [1, 2, 3]], logprobs=[[-5.0], [-1.0] * 3]).value == pytest.approx(math.exp(2))


def test_zipf_recovers_an_exact_law():
    tokens = [[rank] * (3600 // rank**2) for rank in range(1, 7)]
    assert result("zipf", tokens).value == pytest.approx(2)


@given(st.lists(SHORT, min_size=2, max_size=6), st.integers(1, 5))
def test_self_bleu_equals_nltk(tokens, order):
    bleu = pytest.importorskip("nltk.translate.bleu_score", reason="parity tests need the peers extra")
    smoothing = bleu.SmoothingFunction().method1
    expected = [
        bleu.sentence_bleu(tokens[:i] + tokens[i + 1 :], text, [1 / order] * order, smoothing)
        for i, text in enumerate(tokens)
    ]
    measured = measure(frame(tokens), [f"self_bleu{order}"])
    np.testing.assert_allclose(measured.texts[f"self_bleu{order}"], expected, atol=1e-12)
    assert measured.cells.value[0] == pytest.approx(np.mean(expected))


def test_a_text_is_not_its_own_reference_nor_are_its_prompts_other_samples():
    a, b = [1, 2, 3, 4, 5], [6, 7, 8, 9, 10]
    assert result("self_bleu4", [a, b]).value == 0
    assert result("self_bleu4", [a, a]).value == 1
    assert result("self_bleu4", [a, a, b, b], sample=[0, 1, 0, 1])[["value", "n"]].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("metric", "reason"), [("self_bleu4", "two or more"), ("zipf", "two"), ("perplexity", "no tokens")]
)
def test_an_undefined_value_is_missing_with_its_reason(metric, reason):
    row = result(metric, [[]], logprobs=[[]])
    assert math.isnan(row.value) and reason in row.note


def test_the_table_shows_labels_whole_rates_as_percentages_and_notes(capsys):
    label = "[bold] | " + "top_k(40) | " * 12 + "greedy"
    rows = frame([[1, 2] * 3, [], [4], [5]], strategy=[label] * 3 + ["human"])
    print_table(measure(rows, ["repetition", "self_bleu4"]).cells)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"{label} 33.3 0.000 3" in lines
    assert "human 0.0 n/a 1" in lines
    assert f"repetition, {label}: 1 of 3 texts empty, counted as not looping" in lines


def test_analysis_imports_without_jax():
    check = "import sys, analysis.table; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
