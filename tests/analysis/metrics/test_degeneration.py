import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis import measure
from analysis.text.loops import loops_in
from analysis.text.token_stream import tokens_before
from tests.tiny import byte_tokenizer

CHECK = "Wait, let me check that again. "


def measured(texts, metrics, **columns):
    rows = pd.DataFrame({"model": "m", "variant": "v", "strategy": "s", "text": texts, **columns})
    rows["tokens"] = [byte_tokenizer().encode(text).ids for text in texts]
    return measure(rows, metrics, tokenizer=byte_tokenizer())


def rate(texts):
    return np.mean([len(spans) > 0 for spans in loops_in(texts)])


def by_definition(text):
    """Each stretch that agrees with itself a phrase later, for long enough."""
    inside = set()
    for phrase in range(16, len(text)):
        agrees = "".join("=" if a == b else " " for a, b in zip(text, text[phrase:], strict=False))
        for run in re.finditer("=+", agrees):
            if len(run[0]) + phrase >= max(96, 2 * phrase + 16):
                inside.update(range(run.start(), run.end() + phrase))
    return inside


PARTS = st.lists(st.tuples(st.text("abc", min_size=1, max_size=70), st.integers(1, 130)), max_size=4)


@given(st.lists(PARTS, min_size=1, max_size=3))
def test_loops_are_those_of_the_definition_whatever_texts_stand_beside(parts):
    texts = ["".join((phrase * 130)[: 2 * length] for phrase, length in own) for own in parts]
    for text, spans in zip(texts, loops_in(texts), strict=True):
        assert {place for start, end in spans for place in range(start, end)} == by_definition(text)


@pytest.mark.parametrize(
    ("middle", "loops"),
    [
        (CHECK * 4, True),
        ("".join(f"Try x = {n}: that gives {n * n}, no. " for n in range(5, 15)), True),
        ("".join(f"Try x = {n}: that gives {n * n}, no. " for n in range(5, 10)), False),
        (", ".join(map(str, range(100))), True),
        ("\n" * 24, True),
        ("让我再想一想。" * 5, True),
        ("0." + "3" * 100, True),
        ("-" * 80, False),
        ("This long sentence is said twice, which people do too, as in the refrain of a song. " * 2, False),
    ],
)
def test_a_loop_counts_in_the_middle_of_a_text(middle, loops):
    assert rate([f"First|{middle}|and so the answer is 4."]) == loops


def test_a_long_phrase_is_found_in_a_long_text():
    noise = "".join(np.random.default_rng(0).choice(list("abcdefgh"), 100_000))
    text = noise[:50_000] + "|" + noise[60_000:69_001] * 3 + "|" + noise[70_000:]
    assert loops_in([text, ""])[0].tolist() == [[50_001, 50_001 + 27_003]]


def test_people_and_right_solutions_seldom_loop(public_data):
    def read(name):
        return pd.read_json(public_data / f"{name}.jsonl", lines=True)

    for texts in (read("webtext").text, read("gpt2-large/human").text, read("gsm8k/test").answer):
        assert rate(texts) < 0.01
    assert rate(read("math/solutions").query("is_correct").text) < 0.02


@pytest.mark.hub
def test_what_holtzmans_script_marks_is_found_also_with_text_after_it(public_data):
    from lm.lexicon import Lexicon

    rows, human = (pd.read_json(public_data / f"gpt2-large/{name}.jsonl", lines=True) for name in ("greedy", "human"))
    rows["tokens"] = rows.text.map(Lexicon("openai-community/gpt2").tokenizer.encode)
    marked = measure(rows.assign(model="m", variant="v", strategy="s"), ["repetition_degen"]).texts.repetition_degen > 0
    assert marked.sum() > 600 and rate(rows.text[marked]) >= 0.95 and rate((rows.text + human.text)[marked]) >= 0.95


def test_loop_share_counts_tokens_and_not_characters():
    texts = ["é" * 40 + "|" + "abc" * 200 + "|", "No loop."]
    assert measured(texts, ["loop_rate", "loop_share"]).cells.value.tolist() == [0.5, 600 / (80 + 602 + 8)]


@given(st.text("aé你 ", max_size=8), st.integers(0, 200))
def test_places_among_characters_become_places_among_tokens(phrase, copies):
    text, tokenizer = phrase * copies, byte_tokenizer()
    places = [place for place in range(0, len(text), 7) if text[place - 1 : place].isascii()]
    found = tokens_before(places, tokenizer, tokenizer.encode("Q").ids, tokenizer.encode(text).ids)
    assert found == [len(text[:place].encode()) for place in places]


def test_a_thought_is_counted_up_to_its_closing_tag_or_the_cap():
    texts, prompts = ["<think>é</think>4", "so</think>4", "and on", "4"], ["a", "b\n<think>", "c\n<think>", "d"]
    found = measured(
        texts, ["thought_length", "cut_off"], prompt=prompts, finish_reason=["stop", "stop", "length", "stop"]
    )
    assert found.texts.thought_length.tolist() == [9, 2, 6, 0] and found.cells.value[1] == 0.25
    assert "1 of 4 texts end inside their thought" in found.cells.note[0]


def test_compression_is_that_of_gzip_and_leaves_empty_texts_out():
    (value,) = measured([CHECK * 9, ""], ["compression"]).cells.value
    assert value == pytest.approx(len(CHECK * 9) / len(gzip.compress(CHECK.encode() * 9)))


@pytest.mark.parametrize("answer", [[1, 2], [0, 1, 1, 0], ["B", "C"], ["x", "y"]])
def test_choice_mass_is_the_right_choices_share_however_they_are_named(answer):
    chances = [np.array([0.1, 0.2, 0.05, 0.15]) * 1e-3, np.zeros(4)]
    with np.errstate(divide="ignore"):
        columns = {"choice_logprobs": list(np.log(chances)), "choices": [list("wxyz")] * 2, "answer": [answer] * 2}
    assert measured(["", ""], ["choice_mass"], **columns).cells.value[0] == pytest.approx((0.5 + 0) / 2)
