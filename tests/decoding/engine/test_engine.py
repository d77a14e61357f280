import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from decoding import DecodingError, Strategy, Vocabulary, generate, parse
from decoding.engine import cache, compaction, scan
from decoding.engine.decoder import Decoder
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from decoding.strategies.rule import Rule, keep
from tests.decoding.markov import Markov, random_markov

MODEL = random_markov(6)
PROBABILITIES = softmax(np.asarray(MODEL.logits, np.float64), axis=1)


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
        alone = Prompts({row.prompt_id: prompts[row.prompt_id]}, shape=(2, 9))
        decoder = Decoder(model=MODEL, vocabulary=Vocabulary(6), helpers={}, max_new_tokens=20, seed=7, eos_ids=())
        assert tokens_of(decoder.decode(alone, [Copy(row.strategy, row.sample)])) == [row.tokens.tolist()]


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


def test_new_parameter_values_trigger_no_compilation(compilations):
    model = random_markov(11)
    first = generate(model, [[1], [2, 3]], "temperature([0.7, 1]) | top_k(5) | top_p([0.8, 0.9])", max_new_tokens=12)
    assert compilations.count("jit(advance)") == 1
    compilations.clear()
    second = generate(
        model, [[4, 1], [2]], "temperature([0, 2]) | top_k(9) | top_p([0.1, 1])", max_new_tokens=12, seed=3
    )
    assert compilations == []
    assert tokens_of(first) != tokens_of(second)


def test_the_loop_is_a_scan_that_never_sorts(monkeypatch):
    programs, advance = [], scan.advance
    monkeypatch.setattr(
        scan, "advance", lambda *a: programs.append(str(jax.make_jaxpr(advance, static_argnums=2)(*a))) or advance(*a)
    )
    generate(MODEL, [[1]], "top_k(3) | top_p(0.9)", max_new_tokens=2)
    assert "scan[" in programs[0]
    assert "sort" not in programs[0].replace("indices_are_sorted", "") and "top_k[" not in programs[0]


def test_any_end_of_sequence_id_ends_a_row_and_the_batch_stops_with_its_last_row(monkeypatch):
    counting = Markov(10 * jnp.roll(jnp.eye(30), 1, axis=1))
    calls, advance = [], scan.advance
    monkeypatch.setattr(scan, "advance", lambda *a: calls.append(1) or advance(*a))
    rows = generate(counting, [[0], [3], [19]], "greedy", max_new_tokens=900, eos_ids=[2, 14, 20])
    assert tokens_of(rows) == [[1, 2], list(range(4, 15)), [20]]
    assert [row.finish_reason for row in rows] == ["eos"] * 3
    assert len(calls) == 2


@pytest.mark.parametrize(("backend", "ahead"), [("cpu", 0), ("gpu", 1)])
def test_a_stop_is_told_what_is_new_while_an_accelerator_goes_on(monkeypatch, pose_as, backend, ahead):
    pose_as(backend)
    counting = Markov(10 * jnp.roll(jnp.eye(90), 1, axis=1))
    segments, advance, asked = [], scan.advance, []
    monkeypatch.setattr(scan, "advance", lambda *a: segments.append(1) or advance(*a))

    def at_thirty(prompt, tokens, seen, fewest):
        if prompt[0] == 0:
            asked.append((seen, tokens[seen:].tolist(), len(segments)))
        return tokens.tolist().index(30) + 1 if 30 in tokens else None

    settings = {"helpers": {}, "max_new_tokens": 80, "seed": 0, "eos_ids": (), "stop": at_thirty}
    decoder = Decoder(model=counting, vocabulary=Vocabulary(90), **settings)
    rows = decoder.decode(Prompts({0: [0], 1: [25]}), [Copy(parse("greedy")[0], 0)])
    assert tokens_of(rows) == [list(range(1, 31)), list(range(26, 31))]
    assert asked == [(8 * n, list(range(8 * n + 1, 8 * n + 9)), n + 1 + ahead) for n in range(4)]


def test_growing_the_cache_in_stages_changes_nothing(monkeypatch):
    whole = generate(MODEL, [[1], [2]], "sample", max_new_tokens=37)
    monkeypatch.setattr(cache, "_TOKENS_PER_STAGE", 1)
    assert tokens_of(generate(MODEL, [[1], [2]], "sample", max_new_tokens=37)) == tokens_of(whole)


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
        generate(Markov(MODEL.logits.at[3, 4].set(jnp.nan)), [[3]], expression, max_new_tokens=2)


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


class Summing(Markov):
    """The next token depends on the sum of all earlier ones, so a row with another's cache or prefix goes astray."""

    def prefill(self, tokens, lengths):
        return self.logits[tokens.sum(axis=1) % len(self.logits)], tokens.sum(axis=1)

    def step(self, prefix, cache, tokens, index):
        cache = cache.at[:, index].set(tokens.reshape(-1))
        return self.logits[(prefix[:, None] + cache.sum(axis=1).reshape(tokens.shape)) % len(self.logits)], cache


@pytest.mark.parametrize("slots_per_row", [64, 2])
def test_taking_ended_rows_out_changes_no_row(monkeypatch, slots_per_row):
    model, seen, advance = Summing(random_markov(13).logits), [], scan.advance
    prompts, strategies = [[1, 2, 3, 5], [5], [6, 7]], ["sample", "frequency_penalty(0.1)"]
    settings = {"max_new_tokens": 48, "samples": 6, "eos_ids": [0]}
    whole = generate(model, prompts, strategies, **settings)
    for name, value in {"_WORTH_COMPILING": 1, "_FEWEST_ROWS": 4, "_SLOTS_PER_ROW": slots_per_row}.items():
        monkeypatch.setattr(compaction, name, value)
    monkeypatch.setattr(scan, "advance", lambda *given: seen.append(len(given[1].caches[0])) or advance(*given))
    compacted = generate(model, prompts, strategies, **settings)
    assert [row.tokens.tolist() for row in compacted] == [row.tokens.tolist() for row in whole]
    assert seen[0] == 36 and len(set(seen)) >= 3 and seen == sorted(seen, reverse=True)


def test_ended_rows_are_taken_out_where_a_model_is_its_own_amateur(monkeypatch):
    """The two then share one prefix, which may be freed only once."""
    model, seen, advance = Summing(random_markov(13).logits), [], scan.advance
    given = (model, [[1, 2], [5]], "contrastive_decoding('itself', alpha=0, temperature=1)")
    settings = {"max_new_tokens": 48, "samples": 8, "eos_ids": [0], "helpers": {"itself": model}}
    whole = generate(*given, **settings)
    monkeypatch.setattr(compaction, "_WORTH_COMPILING", 1)
    monkeypatch.setattr(scan, "advance", lambda *a: seen.append(len(a[1].caches[0])) or advance(*a))
    assert tokens_of(generate(*given, **settings)) == tokens_of(whole) and min(seen) < 16
