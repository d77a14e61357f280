import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax, softmax

from decoding import DecodingError, Strategy, generate, parse
from decoding.batching.rows import Copy, Request
from decoding.engine import scan
from decoding.engine.plan import Room
from decoding.paging.scheduler import Scheduler
from decoding.strategies.rule import Rule, keep
from tests.decoding.engines import decoded, decoder_of
from tests.decoding.markov import Markov, Summing, random_markov

MODEL = random_markov(6)
PROBABILITIES = softmax(np.asarray(MODEL.table, np.float64), axis=1)


def tokens_of(generations):
    return [generation.tokens.tolist() for generation in generations]


def cooled_top_three():
    """The distribution of temperature(0.7) | top_k(3) after each token."""
    distribution = PROBABILITIES ** (1 / 0.7) * (np.sort(PROBABILITIES)[:, -3:-2] <= PROBABILITIES)
    return distribution / distribution.sum(axis=1, keepdims=True)


def test_sequences_follow_the_enumerated_distribution():
    distribution = cooled_top_three()
    generations = generate(MODEL, [[1, 2]], "temperature(0.7) | top_k(3)", max_new_tokens=3, samples=8000)
    counts = collections.Counter(map(tuple, tokens_of(generations)))
    exact = {
        (a, b, c): distribution[2, a] * distribution[a, b] * distribution[b, c]
        for a, b, c in itertools.product(range(6), repeat=3)
    }
    possible = [sequence for sequence, p in exact.items() if p]
    assert set(counts) <= set(possible)
    assert stats.chisquare([counts[s] for s in possible], [8000 * exact[s] for s in possible]).pvalue > 0.01


def test_the_trace_keeps_the_models_numbers_apart_from_the_samplers():
    (row,) = generate(MODEL, [[1, 2]], "temperature(0.7) | top_k(3)", max_new_tokens=11)
    before, distribution = [2, *row.tokens[:-1]], cooled_top_three()
    assert (len(row.tokens), row.finish_reason) == (11, "length")
    np.testing.assert_allclose(row.logprobs, np.log(PROBABILITIES[before, row.tokens]), atol=1e-5)
    np.testing.assert_allclose(row.sampler_logprobs, np.log(distribution[before, row.tokens]), atol=1e-5)
    np.testing.assert_allclose(row.entropy, stats.entropy(PROBABILITIES[before], axis=1), atol=1e-5)
    np.testing.assert_allclose(row.kept_mass, (PROBABILITIES * (distribution > 0)).sum(axis=1)[before], atol=1e-5)
    assert row.kept_size.tolist() == [3] * 11


def test_a_row_does_not_depend_on_its_batch():
    prompts = [[1], [2, 3, 4, 5], [0, 1]]
    together = generate(MODEL, prompts, ["greedy", "top_p([0.7, 0.9])", "sample"], max_new_tokens=20, samples=2, seed=7)
    for row in together[3::5]:
        alone = Request(row.prompt_id, prompts[row.prompt_id], [Copy(row.strategy, row.sample)])
        assert tokens_of(decoder_of(MODEL, seed=7).all_rows([alone])) == [row.tokens.tolist()]


@pytest.mark.parametrize("rows", [1, 200])
def test_ties_are_treated_alike_at_every_batch_size(rows):
    tied = Markov(jnp.tile(jnp.array([5.0, 5.0, 1.0]), (3, 1)))
    generations = generate(tied, [[2]] * rows, ["top_k(1)", "greedy"], max_new_tokens=4)
    assert all(row.kept_size.tolist() == [2] * 4 for row in generations[::2])
    assert all(row.tokens.tolist() == [0] * 4 for row in generations[1::2])


def test_prompts_samples_and_seeds_have_their_own_random_numbers():
    rows = [
        r
        for s in (0, 1, 2**32 - 1)
        for r in generate(MODEL, [[1], [1]], "sample", max_new_tokens=30, samples=2, seed=s)
    ]
    assert len(set(map(tuple, tokens_of(rows)))) == 12


def test_accelerators_mapping_of_rows_gives_the_same_tokens(pose_as):
    def run(backend):
        pose_as(backend)
        return tokens_of(generate(MODEL, [[1], [2]], "temperature([0, 0.8]) | top_p([0.5, 1])", max_new_tokens=9))

    assert run("cpu") == run("gpu")


@pytest.mark.parametrize(("backend", "program"), [("cpu", "jit(_draw)"), ("gpu", "jit(advance)")])
def test_new_parameter_values_trigger_no_compilation(compilations, pose_as, backend, program):
    pose_as(backend)
    model = random_markov(11)
    first = generate(model, [[1], [2, 3]], "temperature([0.7, 1]) | top_k(5) | top_p([0.8, 0.9])", max_new_tokens=12)
    assert compilations.count(program) == 1
    compilations.clear()
    second = generate(
        model, [[4, 1], [2]], "temperature([0, 2]) | top_k(9) | top_p([0.1, 1])", max_new_tokens=12, seed=3
    )
    assert compilations == []
    assert tokens_of(first) != tokens_of(second)


def test_an_accelerators_loop_is_a_scan_that_never_sorts(monkeypatch, pose_as):
    pose_as("gpu")
    programs, advance = [], scan.advance
    monkeypatch.setattr(
        scan,
        "advance",
        lambda *a: programs.append(str(jax.make_jaxpr(advance, static_argnums=(4, 5))(*a))) or advance(*a),
    )
    generate(MODEL, [[1]], "top_k(3) | top_p(0.9)", max_new_tokens=2)
    assert "scan[" in programs[0]
    assert "sort" not in programs[0].replace("indices_are_sorted", "") and "top_k[" not in programs[0]


@pytest.mark.parametrize(("backend", "calls"), [("cpu", 21), ("gpu", 2)])
def test_any_end_of_sequence_id_ends_a_row_and_work_stops_with_the_last(watched_calls, pose_as, backend, calls):
    pose_as(backend)
    counting = Markov(10 * jnp.roll(jnp.eye(40), 1, axis=1))
    rows = generate(counting, [[0], [3], [29]], "greedy", max_new_tokens=900, eos_ids=[2, 24, 30])
    assert tokens_of(rows) == [[1, 2], list(range(4, 25)), [30]]
    assert [row.finish_reason for row in rows] == ["eos"] * 3 and len(watched_calls) == calls


@pytest.mark.parametrize(("backend", "steps"), [("cpu", 1), ("gpu", 16)])
def test_a_stop_is_told_what_is_new(pose_as, backend, steps):
    pose_as(backend)
    counting, asked = Markov(10 * jnp.roll(jnp.eye(90), 1, axis=1)), []

    def at_thirty(prompt, tokens, seen, fewest):
        if prompt[0] == 0:
            asked.append(tokens[seen:].tolist())
        return tokens.tolist().index(30) + 1 if 30 in tokens else None

    rows = decoded(counting, [[0], [25]], "greedy", max_new_tokens=80, stop=at_thirty)
    assert tokens_of(rows) == [list(range(1, 31)), list(range(26, 31))]
    assert asked == [list(range(first, first + steps)) for first in range(1, 31, steps)]


class Unseen(Rule):
    """Bans the prompt's tokens through the context, and the drawn ones through its state."""

    def start(self, context):
        return (jnp.arange(6)[:, None] == context.tokens[None]).any(axis=1)

    def apply(self, logits, state, context):
        return keep(logits, ~state)

    def update(self, state, draw, context):
        return state.at[draw.token].set(True)


def test_a_stateful_rule_sees_its_prompt_without_padding():
    short, _ = generate(MODEL, [[3], [1, 1, 1, 1]], Strategy((Unseen(),)), max_new_tokens=5)
    assert sorted(short.tokens) == [0, 1, 2, 4, 5]


def test_nothing_left_to_draw_is_an_error_that_names_the_cell():
    with pytest.raises(DecodingError, match=r"unseen \| greedy cannot draw a token for prompt 0: .*no token"):
        generate(MODEL, [[3]], ["sample", Strategy((Unseen(), *parse("greedy")[0].rules))], max_new_tokens=6)


@pytest.mark.parametrize("expression", ["greedy", "sample", "top_k(2)", "top_p(0.5)"])
def test_nan_logits_are_an_error(expression):
    with pytest.raises(DecodingError, match="model's logits hold NaN"):
        generate(Markov(MODEL.table.at[3, 4].set(jnp.nan)), [[3]], expression, max_new_tokens=2)


@pytest.mark.parametrize(
    ("prompt", "new", "message"),
    [
        ([], 5, "one or more token ids"),
        ([6], 5, "outside"),
        ([1] * 950, 100, "950 tokens and 100 new ones"),
        ([1], 0, "at least"),
    ],
)
def test_unusable_prompts_are_refused(prompt, new, message):
    with pytest.raises(DecodingError, match=message):
        generate(MODEL, [prompt], "greedy", max_new_tokens=new)


class Forgetting(Summing):
    windows = (6,)


METHODS = [
    ["temperature([0.3, 2])", "mirostat(1.5)", "frequency_penalty(0.2) | greedy"],
    ["guidance([1.5, 2])"],
    ["stochastic_beam(3)", "beam(3, 1)"],
    ["contrastive_search(3, 0.5)", "speculative('other', 2)", "contrastive_decoding('other', temperature=1)"],
]
PROMPTS = [[1, 2, 3, 5] * 3 + [1], [1, 2, 3, 5] * 3 + [2, 2], [5], [6, 7]]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("strategies", METHODS)
def test_each_token_follows_its_own_text_and_a_pool_that_evicts_changes_nothing(
    small_pages, pose_as, monkeypatch, backend, strategies
):
    pose_as(backend)
    table, schedulers, make = random_markov(13).table, [], Scheduler.__init__
    monkeypatch.setattr(Scheduler, "__init__", lambda own, *given: schedulers.append(own) or make(own, *given))
    settings = {"samples": 3, "max_new_tokens": 40, "eos_ids": [0], "helpers": {"other": Forgetting(table)}}
    roomy = decoded(Summing(table), PROMPTS, strategies, room=Room(steps=3), **settings)
    for row in roomy:
        text = np.array([*PROMPTS[row.prompt_id], *row.tokens])
        sums = np.cumsum(text * np.arange(1, len(text) + 1))[len(PROMPTS[row.prompt_id]) - 1 : -1]
        np.testing.assert_allclose(row.logprobs, log_softmax(table, axis=1)[sums % 13, row.tokens], atol=1e-5)
    assert not any(own.evictions for own in schedulers)
    cramped = decoded(Summing(table), PROMPTS, strategies, room=Room(pool_bytes=0, steps=3), **settings)
    assert tokens_of(cramped) == tokens_of(roomy) and any(own.evictions for own in schedulers)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_rows_whose_contexts_are_equal_go_through_the_model_once(watched_calls, pose_as, backend):
    pose_as(backend)
    rows = generate(
        Summing(random_markov(13).table), PROMPTS, "temperature([0.3, 0.31, 0.5])", max_new_tokens=40, samples=2
    )
    texts = {(*PROMPTS[row.prompt_id], *row.tokens) for row in rows}
    assert all(len(set(call)) == len(call) for call in watched_calls)
    assert len(watched_calls[0]) == 4 < max(map(len, watched_calls)) <= len(texts) < len(rows)
