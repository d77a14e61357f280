"""Attention within whole sequences, against a few lines of NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import lm
from lm.architecture import Layer
from lm.attention import sequences
from lm.devices import fused
from lm.devices.placement import Placement


def random_heads(length, head_size, dtype):
    """Queries, keys and values of two sequences, with two query heads to each of two key-value heads."""
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(2, length, 2, 2, head_size)) * 2 / np.sqrt(head_size)
    keys, values = rng.normal(size=(2, 2, length, 2, head_size))
    return jnp.asarray(queries, dtype).astype("float32"), jnp.asarray(keys, dtype), jnp.asarray(values, dtype)


def plain_attention(queries, keys, values, window=None):
    queries, keys, values = (np.asarray(x, np.float64) for x in (queries, keys, values))
    distance = np.subtract.outer(*[np.arange(keys.shape[1])] * 2)
    scores = np.einsum("pqhgd,pkhd->phgqk", queries, keys)
    scores[..., (distance < 0) | (distance >= (window or np.inf))] = -np.inf
    return np.einsum("phgqk,pkhd->pqhgd", softmax(scores, axis=-1), values)


def attend(heads, window=None, fused_attention=False):
    placement = Placement(fused_attention=fused_attention)
    return sequences.over_sequence(*heads, Layer(window=window), placement=placement)


@pytest.mark.parametrize("window", [None, 1, 100, 300, 900])
def test_attention_in_blocks_is_plain_attention(window):
    heads = random_heads(701, 4, "float32")
    np.testing.assert_allclose(attend(heads, window), plain_attention(*heads, window), atol=1e-5)


@pytest.mark.parametrize("gradient", [False, True])
def test_four_times_the_length_takes_about_four_times_the_memory(gradient):
    def total(heads):
        return attend(heads).sum()

    def temporary_bytes(length):
        lowered = jax.jit(jax.grad(total) if gradient else total).lower(random_heads(length, 4, "float32"))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(4096) <= 4.4 * temporary_bytes(1024)


@pytest.mark.parametrize(("length", "head_size", "window"), [(150, 24, None), (64, 8, 64), (70, 16, 9)])
def test_the_fused_kernel_is_plain_attention_and_has_the_portable_gradient(length, head_size, window):
    if reason := fused.obstacle():
        pytest.skip(reason)
    heads = random_heads(length, head_size, "bfloat16")
    with_kernel = functools.partial(attend, window=window, fused_attention=True)
    assert ("pallas_call" in str(jax.make_jaxpr(with_kernel)(heads))) == (window != 9)
    np.testing.assert_allclose(np.float32(with_kernel(heads)), plain_attention(*heads, window), atol=0.03)

    def gradient(function):
        return jax.grad(lambda own: jnp.sin(function(own).astype("float32")).sum())(heads)

    for found, expected in zip(gradient(with_kernel), gradient(lambda own: attend(own, window)), strict=True):
        found, expected = np.float32(found), np.float32(expected)
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def test_one_setting_picks_the_path_and_a_wrong_one_is_refused(monkeypatch, pose_as):
    monkeypatch.setenv("DECODELAB_ATTENTION", "flash")
    with pytest.raises(lm.ModelError, match="must be auto, fused or portable, not 'flash'"):
        Placement()
    pose_as("gpu")
    for setting, obstacle, chosen in [("auto", None, True), ("portable", None, False), ("auto", "too old", False)]:
        monkeypatch.setenv("DECODELAB_ATTENTION", setting)
        monkeypatch.setattr(fused, "obstacle", lambda obstacle=obstacle: obstacle)
        assert Placement().fused_attention == chosen
    monkeypatch.setenv("DECODELAB_ATTENTION", "fused")
    with pytest.raises(lm.ModelError, match="is fused, but too old"):
        Placement()
