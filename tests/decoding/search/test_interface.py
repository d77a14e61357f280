"""What a user's search can do, and what it is told when it goes wrong."""

# ruff: noqa: RUF005  # a text is no list

import asyncio
import collections

import numpy as np
import pytest
from scipy.special import log_softmax

from decoding import DecodingError, Search, Strategy, StrategyError, Vocabulary, parse
from decoding.batching.rows import Copy, Request
from decoding.engine.plan import Room
from decoding.paging.scheduler import Scheduler
from decoding.search.judge import Judge
from tests.decoding.chains import Letters
from tests.decoding.engines import decoded, decoder_of
from tests.decoding.markov import Summing, random_markov
from tests.decoding.methods.test_methods import assert_fits

TABLE = random_markov(8, seed=4).table
PROMPTS = [[1, 2, 3, 5, 1, 2, 3, 5, 1], [1, 2, 3, 5, 1, 2, 3, 5, 2, 2], [5]]
JUDGE = Judge.of(lambda text: np.sin(text.tokens.sum()), None)


class Windowed(Summing):
    windows = (6,)


def searching(function, chain="sample", **attributes):
    async def run(self, root, lm):
        return await function(root, lm)

    return Strategy(parse(chain)[0].rules, type("Mine", (Search,), {"run": run, **attributes})())


def run(strategies, model=Summing, prompts=PROMPTS, **settings):
    usual = {"vocabulary": Vocabulary(8, Letters()), "eos_ids": [7], "max_new_tokens": 24, "judge": JUDGE}
    return decoded(model(TABLE), prompts, strategies, **usual | settings)


def laws(prompt, tokens):
    text = np.array([*prompt, *tokens])
    return log_softmax(TABLE, axis=1)[np.cumsum(text * np.arange(1, len(text) + 1))[len(prompt) - 1 : -1] % 8]


async def likeliest(root, lm):
    text = root
    while not text.done:
        ids, _ = await lm.top([text], 1)
        text = text + ids[0]
    return text


async def in_pieces(root, lm):
    """Plain sampling, with every kind of detour."""
    text = root
    while not text.done:
        (text,) = await lm.extend([text], until=("a", "bc"), paired=True)
        await lm.extend([text, text[: len(text) // 2] + [2]], tokens=2, rules="top_k(2)")
        (text,) = await lm.extend([text[:-1]], tokens=3, paired=True)
    return text


async def wandering(root, lm):
    async def branch(text):
        for _ in range(3):
            rewound = text[: lm.rng.integers(len(text))] if len(text) else text
            texts = await lm.extend([rewound, rewound + "ab", rewound], tokens=int(lm.rng.integers(5, 12)))
            text = texts[(await lm.reward(texts)).argmax()]
        return text

    return (await lm.extend([lm.rng.choice(await lm.gather([branch(root), branch(root + 3)]))]))[0]


@pytest.fixture(params=["cpu", "gpu"])
def backend(request, pose_as, small_pages):
    pose_as(request.param)


def test_a_search_that_forces_the_likeliest_token_is_greedy(backend):
    rows = run(["greedy", searching(likeliest, top=3)])
    for greedy, forced in zip(rows[::2], rows[1::2], strict=True):
        assert (forced.tokens.tolist(), forced.finish_reason) == (greedy.tokens.tolist(), greedy.finish_reason)
        np.testing.assert_allclose([forced.logprobs, forced.entropy], [greedy.logprobs, greedy.entropy], atol=1e-6)
        assert forced.cost == greedy.cost


@pytest.mark.parametrize("chain", ["min_tokens(12) | xtc(0.2)", "mirostat(1.5)", "regex('(ab|[cd]{3}){4,9}')"])
def test_a_rules_state_and_random_numbers_follow_a_text_through_stops_and_rewinds(backend, chain):
    rows = run([chain, searching(in_pieces, chain)], room=Room(steps=5))
    assert [row.tokens.tolist() for row in rows[1::2]] == [row.tokens.tolist() for row in rows[::2]]
    for plain, pieced in zip(rows[::2], rows[1::2], strict=True):
        np.testing.assert_allclose(pieced.sampler_logprobs, plain.sampler_logprobs, atol=1e-5)


@pytest.mark.parametrize(("backend", "model"), [("cpu", Windowed), ("gpu", Summing)], indirect=["backend"])
def test_rows_depend_neither_on_the_batch_nor_on_the_pool(backend, model):
    cells, found = [searching(wandering, "guidance(1.2)"), "step_beam(4, 2, 'a')", "smc(4, 5)"], []
    for room in (Room(steps=4), Room(rows=3, steps=4), Room(pool_bytes=0, steps=4)):
        rows = run(cells, model, samples=2, room=room)
        found.append(
            [(row.tokens.tolist(), row.logprobs.round(4).tolist(), row.cost, row.reward_calls) for row in rows]
        )
    assert found[0] == found[1] == found[2] and len({str(row) for row in found[0]}) > 12
    for row in rows if model is Summing else ():
        expected = laws(PROMPTS[row.prompt_id], row.tokens)[range(len(row.tokens)), row.tokens]
        np.testing.assert_allclose(row.logprobs, expected, atol=1e-5)


def test_no_fork_reads_its_context_again(backend, monkeypatch):
    read, pools, next_call = collections.Counter(), set(), Scheduler.next_call

    def counted(scheduler):
        pools.update(scheduler.pools)
        if call := next_call(scheduler):
            read.update(
                tuple(own.tokens[: end + 1])
                for own, start in call.readings
                for end in range(start, len(own.tokens) - 1)
            )
        return call

    monkeypatch.setattr(Scheduler, "next_call", counted)
    rows = run(["step_beam(6, 2, 'a')", "power(2, 8, 3)", searching(likeliest)], prompts=[PROMPTS[0], [4] * 7])
    assert sum(row.cost for row in rows) > 150
    assert read == collections.Counter(
        tuple(prompt[:end]) for prompt in (PROMPTS[0], [4] * 7) for end in range(1, len(prompt))
    )
    assert all(pool.used <= 18 for pool in pools)  # the texts of the last call


def test_every_mention_draws_by_itself():
    async def later(root, lm):
        first, second = await lm.extend([root] * 2, tokens=1)
        third, fourth = await lm.extend([root] * 2, tokens=1)
        return root + [text.tokens[0] % 2 for text in (first, second, third, fourth)]

    odd = float(np.exp(laws([5], [0])[0, 1::2]).sum())
    exact = {tuple(bits): np.prod([odd if bit else 1 - odd for bit in bits]) for bits in np.ndindex(2, 2, 2, 2)}
    assert_fits(run(searching(later), prompts=[[5]], samples=600), exact)


def test_texts_tell_their_numbers_and_end_as_rows_do():
    async def looking(root, lm):
        forced = root + "ab" + 2
        assert np.isnan(forced.logprobs).all() and (lm.prompt, forced.text, len(forced)) == ("x\n", "abc", 3)
        (forced,) = await lm.extend([forced], tokens=0, rules="logit_bias({1: -1e30}) | top_k(7)")
        expected = laws([5], [0, 1, 2, 0])
        np.testing.assert_allclose(forced.logprobs, expected[range(3), range(3)], atol=1e-5)
        np.testing.assert_allclose(forced.top_logprobs, -np.sort(-expected[:3])[:, :2], atol=1e-5)
        assert forced.sampler_logprobs[1] == -np.inf and forced[:2] == root + [0, 1] and forced[:9] is forced
        ids, logprobs = await lm.top([forced, root], 99)
        assert ids.tolist() == np.argsort(-expected[[3, 0]]).tolist() and logprobs.shape == (2, 8)
        ended = forced + [3, 7, 3]
        assert (ended.text, len(ended), ended.finish_reason, ended[:-1].done) == ("abcd", 5, "eos", False)
        assert len(root + [0] * 99) == 24 and (await lm.extend([ended]))[0] == ended
        forced.tokens[0] = 5
        return forced

    (row,) = run(searching(looking, top=2), prompts=[[5]])
    assert (row.tokens.tolist(), row.finish_reason, row.cost) == ([0, 1, 2], "stop", 5)


async def idling(root, lm):
    while True:
        await lm.reward([])


async def spending(root, lm):
    await lm.extend([root] * 50_001)


async def spinning(root, lm):
    while True:
        pass


async def returning(value):
    return value


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda root, lm: returning(1 / 0),
            r"\(.*test_interface.py, line \d+\), on prompt 0, failed with ZeroDivision",
        ),
        (lambda root, lm: returning(None), "must return a text that came from its root, and not None"),
        (lambda root, lm: returning(root), "and not an empty one"),
        (lambda root, lm: lm.extend([root]), r"and not \[Continuation"),
        (lambda root, lm: lm.extend(root), "takes a list of texts"),
        (lambda root, lm: lm.extend([root], tokens=-1), "tokens must be 0 or more"),
        (lambda root, lm: lm.extend([root], rules="beam(2)"), "must be one chain"),
        (lambda root, lm: lm.extend([root], rules="guidance(2)"), "that the rules before the search do not"),
        (lambda root, lm: lm.top([root + 7], 1), "texts that are not done"),
        (lambda root, lm: returning(root + 7 + 1), "nothing can follow"),
        (lambda root, lm: returning(root + 8), "outside the model's"),
        (lambda root, lm: returning((root + [1, 2])[1:]), "only be rewound"),
        (lambda root, lm: returning(lm.answer(root)), "needs a grader"),
        (lambda root, lm: asyncio.sleep(0), "use lm.gather"),
        (idling, "limit of 10,000 steps in a row"),
        (spending, "limit of 50,000 tokens"),
        (spinning, "awaited nothing for 0.3 seconds"),
    ],
)
def test_a_faulty_search_is_named_with_its_prompt(function, message):
    with pytest.raises(DecodingError, match=message) as raised:
        run(searching(function, patience=0.3 if function is spinning else 120), prompts=[[5]], max_new_tokens=4)
    assert "the search mine" in str(raised.value) and "on prompt 0" in str(raised.value)


def test_rows_that_end_with_the_call_that_brings_an_error_are_handed_out():
    async def failing(root, lm):
        (text,) = await lm.extend([root], tokens=2)
        return text if lm.sample < 2 else None

    copies, ended = [Copy(searching(failing), sample) for sample in range(3)], []
    with pytest.raises(DecodingError, match="must return a text"):
        for news in decoder_of(Summing(TABLE)).decode([Request(0, [5], copies)]):
            ended += news.ended
    assert [row.sample for row in ended] == [0, 1]


def test_a_run_that_is_not_async_is_refused_before_any_work():
    class Plain(Search):
        def run(self, root, lm):
            return root

    with pytest.raises(StrategyError, match="must define `async def run"):
        Plain().check(Judge(), 1)
