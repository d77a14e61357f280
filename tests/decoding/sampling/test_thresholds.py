import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from decoding.sampling.threshold import highest
from tests.decoding.chains import kept

SIZE = 48


def nucleus(logits, p):
    """By sorting, in float64: the tokens that have less than `p` strictly above them."""
    logits = np.asarray(logits, np.float64)
    order = np.argsort(-logits)
    before = np.append(0, np.cumsum(softmax(logits)[order]))
    above = before[np.searchsorted(-logits[order], -logits, side="left")]
    return (logits > -np.inf) & ((above < p) | (logits == logits.max()) | (p >= 1))


def assert_is_nucleus(mask, logits, p):
    assert (nucleus(logits, p - 1e-5) <= mask).all()
    assert (mask <= nucleus(logits, p + 1e-5)).all()
    assert logits[mask].min() > logits[~mask].max(initial=-np.inf), "the cut splits a tie"


def floats(bound):
    return st.floats(-bound, bound, width=32, allow_subnormal=False)


@st.composite
def logit_rows(draw):
    """Rows with ties, -inf, and scales from nearly flat to the ends of float32."""
    values = st.one_of(floats(2.0**-10), floats(8), floats(128), floats(2.0**127), st.integers(-2, 2))
    pool = draw(st.lists(values, min_size=1, max_size=SIZE))
    rest = draw(st.lists(st.sampled_from([*pool, -np.inf]), min_size=SIZE - len(pool), max_size=SIZE - len(pool)))
    return np.array(draw(st.permutations(pool + rest)), np.float32)


@settings(max_examples=300)
@given(logit_rows(), st.one_of(st.floats(1e-9, 1), st.sampled_from([0.5, 0.25, 0.95, 0.99995])))
def test_top_p_keeps_the_nucleus(logits, p):
    assert_is_nucleus(kept(f"top_p({p})", logits), logits, p)


@given(logit_rows())
def test_top_p_of_one_keeps_everything(logits):
    assert (kept("top_p(1)", logits) == np.isfinite(logits)).all()


@settings(max_examples=300)
@given(logit_rows(), st.one_of(st.integers(1, SIZE + 5), st.just(2**31 - 1)))
def test_top_k_keeps_the_k_likeliest_and_their_ties(logits, k):
    last = np.sort(logits)[::-1][min(k, SIZE) - 1]
    assert (kept(f"top_k({k})", logits) == (logits >= last) & np.isfinite(logits)).all()


@pytest.mark.parametrize("scale", [0.01, 1, 3, 10])
def test_thresholds_are_exact_on_a_full_vocabulary(scale):
    logits = (np.random.default_rng(0).normal(size=50257) * scale - 100).astype(np.float32)
    for p in (0.1, 0.8, 0.95, 0.99995):
        assert_is_nucleus(kept(f"top_p({p})", logits), logits, p)
    for k in (1, 40, 640, 20480):
        assert (kept(f"top_k({k})", logits) == (logits >= np.sort(logits)[-k])).all()


@given(logit_rows())
def test_greedy_and_zero_temperature_take_the_lowest_id_among_ties(logits):
    for expression in ("greedy", "temperature(0)"):
        assert np.flatnonzero(kept(expression, logits)).tolist() == [np.argmax(logits)]


def test_no_hidden_top_k():
    assert 945 <= kept("top_p(0.95)", np.linspace(0, 0.01, 1000)).sum() <= 955


@pytest.mark.parametrize(
    ("probabilities", "p", "size"), [([0.3, 0.1, 0.1, 0.5], 0.8, 2), ([0.9, 0.1], 0.9, 1), ([0.999, 0.001], 0.999, 1)]
)
def test_a_set_of_exactly_p_is_enough(probabilities, p, size):
    assert kept(f"top_p({p})", np.log(probabilities)).sum() == size


def test_rules_apply_in_the_order_written():
    assert kept("temperature(0.5) | top_p(0.8)", [3, 2, 1]).sum() == 1
    assert kept("top_p(0.8) | temperature(0.5)", [3, 2, 1]).sum() == 2


def test_top_k_keeps_ties():
    assert kept("top_k(1)", [5, 5, 1]).tolist() == [True, True, False]


@pytest.mark.parametrize("scale", [0.01, 3])
def test_an_accelerators_search_of_seven_points_a_pass_is_exact(pose_as, scale):
    pose_as("gpu")
    rows = np.random.default_rng(0).normal(size=(2, 5000)) * scale
    for logits in (rows[0].astype(np.float32), np.round(rows[1] / scale * 4).astype(np.float32)):
        for p in (0.1, 0.8, 0.99995):
            assert_is_nucleus(kept(f"top_p({p})", logits), logits, p)
        for k in (1, 40, 4999):
            assert (kept(f"top_k({k})", logits) == (logits >= np.sort(logits)[-k])).all()


@pytest.mark.parametrize(("size", "count"), [(50257, 17), (1000, 5), (1000, 400), (3, 5)])
def test_the_highest_scores_are_those_of_a_stable_sort(size, count):
    rng = np.random.default_rng(0)
    sparse = np.where(np.arange(size) % 700 == 2, 1.0, -np.inf)
    for scores in np.float32([rng.normal(size=size), rng.integers(3, size=size), np.arange(size), sparse]):
        expected = np.argsort(-scores, kind="stable")[:count]
        top, at = highest(jnp.asarray(scores), count)
        assert at.tolist() == expected.tolist() and top.tolist() == scores[expected].tolist()
