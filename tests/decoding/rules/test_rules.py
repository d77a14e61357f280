"""Each rule against a few lines of NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import entr, softmax

from decoding import DecodingError, StrategyError, generate
from tests.decoding.chains import kept, shaped
from tests.decoding.markov import random_markov
from tests.decoding.sampling.test_thresholds import logit_rows

FINITE = st.one_of(st.floats(-8, 8, width=32, allow_subnormal=False), st.integers(-2, 2)).map(lambda x: round(x, 3))
ROWS = st.tuples(FINITE, *[st.one_of(FINITE, FINITE, st.just(-np.inf))] * 7).flatmap(st.permutations).map(np.float32)
UNIT = st.floats(0.001, 1)
TOKENS = st.lists(st.sampled_from([0, 0, 0, 1, 1, 2, 4, 5]), max_size=30)
TEXTS = st.tuples(TOKENS.filter(len), TOKENS)


def assert_cut_at(mask, logits, values, threshold):
    """`mask` is `values >= threshold` and the likeliest, but for values that only rounding separates from it."""
    clear = np.isfinite(logits) & ~np.isclose(values, threshold, rtol=2e-5, atol=0) | (logits == logits.max())
    assert (mask == ((values >= threshold) | (logits == logits.max())))[clear].all()
    assert not mask[np.isinf(logits)].any()


FLOORS = {
    "min_p({})": lambda p, x: x * p.max(),
    "epsilon({})": lambda p, x: x,
    "eta({})": lambda p, x: min(x, np.sqrt(x) * np.exp(-stats.entropy(p))),
    "top_a({})": lambda p, x: x * p.max() ** 2,
    "p_less": lambda p, x: (p**2).sum(),
    "mirostat({})": lambda p, x: 2 ** (-2 * x),
}


@pytest.mark.parametrize("rule", FLOORS)
@given(ROWS, UNIT)
def test_probability_floors(rule, logits, x):
    p = softmax(logits.astype(float))
    assert_cut_at(kept(rule.format(x), logits), logits, p, FLOORS[rule](p, x))


def test_eta_lowers_its_floor_where_the_entropy_is_high():
    """Of eight tokens, the entropy is seldom high enough for that."""
    logits = np.linspace(0, -6, 300, dtype=np.float32)
    p = softmax(logits.astype(float))
    floor = 0.1 * np.exp(-stats.entropy(p))
    assert p.min() < floor < 0.01 < p.max()
    assert_cut_at(kept("eta(0.01)", logits), logits, p, floor)


@given(ROWS, st.floats(0, 3))
def test_top_n_sigma(logits, n):
    sigma = logits[np.isfinite(logits)].astype(float).std()
    assert_cut_at(kept(f"top_n_sigma({n})", logits), logits, logits.astype(float) - logits.max(), -n * sigma)


@given(ROWS, UNIT)
def test_typical(logits, mass):
    p, mask = softmax(logits.astype(float)), kept(f"typical({mass})", logits)
    distance = np.abs(-np.log(p, where=p > 0, out=np.full(8, -np.inf)) - stats.entropy(p))
    assert p[mask].sum() >= mass - 1e-5
    assert p[distance < distance[mask].max() - 1e-5].sum() < mass + 1e-5
    assert distance[mask].max() <= distance[~mask].min(initial=np.inf) + 1e-5


@given(ROWS, UNIT)
def test_top_h(logits, h):
    ordered = np.sort(logits.astype(float))[::-1]
    spent = np.cumsum(entr(softmax(ordered)))
    fewest, most = (ordered[max(1, (spent <= h * spent[-1] + slack).sum()) - 1] for slack in (-1e-5, 1e-5))
    mask = kept(f"top_h({h})", logits)
    assert ((logits >= fewest) <= mask).all() and (mask <= (logits >= most)).all()


@given(ROWS, st.sampled_from([0.013, 0.11, 0.31, 0.61]))
def test_xtc(logits, threshold):
    p = softmax(logits.astype(float))
    least_viable = p[p >= threshold].min(initial=1)
    assert (kept(f"xtc({threshold}, 1)", logits) == np.isfinite(logits) & (p <= least_viable)).all()
    assert (kept(f"xtc({threshold}, 0)", logits) == np.isfinite(logits)).all()


def test_xtc_acts_at_its_rate_on_a_coin_of_its_own():
    model = random_markov(2)._replace(table=np.log(np.float32([[0.6, 0.4]] * 2)))
    (row,) = generate(model, [[0]], "xtc(0.1, 0.3)", max_new_tokens=900)
    assert stats.binomtest(int((row.kept_size == 1).sum()), 900, 0.3).pvalue > 0.01
    assert stats.binomtest(int((row.tokens == 0).sum()), 900, 0.7 * 0.6).pvalue > 0.01


@given(ROWS, st.floats(0.1, 1), st.floats(1, 3), st.floats(1, 2))
def test_dynamic_temperature(logits, low, high, exponent):
    spread = stats.entropy(softmax(logits.astype(float))) / np.log(max(2, np.isfinite(logits).sum()))
    expected = logits / (low + (high - low) * spread**exponent)
    np.testing.assert_allclose(shaped(f"dynamic_temperature({low}, {high}, {exponent})", logits), expected, rtol=1e-4)


def test_mirostat_follows_its_recurrence():
    model = random_markov(40)
    (row,) = generate(model, [[3]], "mirostat(2.5, eta=0.3)", max_new_tokens=60)
    limit = 5.0
    for before, token, size in zip([3, *row.tokens], row.tokens, row.kept_size, strict=False):
        p = softmax(np.asarray(model.table[before], float))
        allowed = (-np.log2(p) <= limit) | (p == p.max())
        assert allowed[token] and size == allowed.sum()
        limit -= 0.3 * (-np.log2(p[token] / p[allowed].sum()) - 2.5)


@given(ROWS, TEXTS, st.floats(0.5, 2))
def test_penalties(logits, text, x):
    counts, seen = np.bincount(np.array(text[1], int), minlength=8), np.isin(range(8), text[0] + text[1])
    expected = {
        "repetition_penalty": np.where(seen, np.where(logits < 0, logits * x, logits / x), logits),
        "frequency_penalty": logits - x * counts,
        "presence_penalty": logits - x * (counts > 0),
    }
    for rule, values in expected.items():
        np.testing.assert_allclose(shaped(f"{rule}({x})", logits, *text), values, rtol=1e-5, atol=1e-5)


@given(TEXTS, st.integers(1, 6))
def test_no_repeat_ngram(text, n):
    ids = text[0] + text[1]
    grams = {tuple(ids[i : i + n]) for i in range(len(ids) - n + 1)}
    banned = [tuple([*ids, token][-n:]) in grams for token in range(8)]
    assert np.isinf(shaped(f"no_repeat_ngram({n})", np.zeros(8), *text)).tolist() == banned


@settings(max_examples=150)
@given(st.one_of(TEXTS, st.just(([0] * 70, []))), st.integers(1, 3), st.sampled_from([{}, {4, 5}]))
def test_dry(text, allowed, breakers):
    ids, expected = text[0] + text[1], np.zeros(8)
    for i, token in enumerate(ids):
        for n in range(allowed, min(i, 50) + 1):
            if ids[i - n : i] == ids[-n:] and not {token, *ids[-n:]} & set(breakers):
                expected[token] = min(expected[token], -0.8 * 1.5 ** (n - allowed))
    expression = f"dry(0.8, 1.5, {allowed}{'' if breakers else ', breakers=()'})"
    np.testing.assert_allclose(shaped(expression, np.zeros(8), *text), expected, rtol=1e-4)


def test_logit_bias_by_id_and_by_text():
    assert shaped("logit_bias({0: -100, 'c': 2.5})", np.ones(8))[:4].tolist() == [-99, 1, 3.5, 1]
    for bias, message in [
        ("{8: 1}", "outside"),
        ("{'ab': 1}", r"splits into \['a', 'b'\]"),
        ("{1: 1, 'b': 1}", "twice"),
    ]:
        with pytest.raises(StrategyError, match=message):
            shaped(f"logit_bias({bias})", np.ones(8))


def test_biases_of_unlike_size_share_a_batch():
    rows = generate(random_markov(6), [[0]], "logit_bias([{1: 99}, {2: 99}, {3: 99, 0: 1}])", max_new_tokens=2)
    assert [row.tokens.tolist() for row in rows] == [[1, 1], [2, 2], [3, 3]]


def test_min_tokens_counts_generated_tokens():
    strategy = "logit_bias({4: 50, 5: 99}) | min_tokens([0, 3])"
    rows = generate(random_markov(6), [[0], [1] * 9], strategy, max_new_tokens=9, eos_ids=[4, 5])
    assert [len(row.tokens) for row in rows] == [1, 4, 1, 4]


EXTREMES = [
    *(f"{rule}({x})" for rule in ("typical", "top_h", "min_p", "epsilon", "eta", "top_a") for x in (1e-9, 1)),
    *(
        "top_n_sigma(0)",
        "p_less",
        "xtc(1e-9, 1)",
        "mirostat(1e-6)",
        "dynamic_temperature(0, 2)",
        "top_k(1)",
        "top_p(1e-9)",
    ),
]


@settings(max_examples=300)
@given(
    logit_rows().map(lambda row: np.where(np.isinf(row), row, row.clip(-1e4, 1e4))),
    st.lists(st.sampled_from(EXTREMES), max_size=3),
)
def test_no_chain_of_cuts_leaves_nothing_or_nan_or_revives_a_token(logits, rules):
    for rule in rules:
        before, logits = logits, shaped(rule, logits)
        assert np.isfinite(logits.max()) and not np.isfinite(logits[np.isinf(before)]).any()


@pytest.mark.parametrize("ending", ["sample", "top_p(0.9)", "greedy", "beam(2)", "stochastic_beam(2)"])
def test_banning_every_token_is_an_error(ending):
    with pytest.raises(DecodingError, match=r"no_repeat_ngram\(1\).* left no token"):
        generate(random_markov(4), [[0]], f"no_repeat_ngram(1) | {ending}", max_new_tokens=5)
