import pytest
from hypothesis import given
from hypothesis import strategies as st

import experiments
from analysis.text.token_stream import TokenStream
from experiments import Model
from experiments.models.stops import Stops
from lm.files.tokenizer import Tokenizer
from tests.tiny import byte_tokenizer


@given(
    st.lists(st.sampled_from([[0], [1], [2], [3], [4], [4, 5, 6]]), max_size=6),
    st.sampled_from(["bb", "aab", " ", "你a"]),
)
def test_certain_text_is_never_taken_back_nor_held_back_without_need(fallback_tokenizer, parts, stop):
    ids, stops = [token for part in parts for token in part], Stops([stop], fallback_tokenizer)
    count = stops([0], ids) or len(ids)
    assert all((stops([0], ids, seen) or len(ids)) == count for seen in range(count))
    assert stop not in fallback_tokenizer.decode(ids[: count - 1], [0])
    final = fallback_tokenizer.decode(ids[:count], [0]).partition(stop)[0]
    stream, text = TokenStream(fallback_tokenizer.backend, [0]), ""
    for token in ids[:count]:
        text += stream.step(token)
        certain = stops.certain([0], text)
        assert final.startswith(certain)
        assert stop in text or stop.startswith(text.removeprefix(certain))


@pytest.mark.parametrize(
    ("prompt", "text", "stop", "kept"),
    [
        ("A:<think>\n", "x\ny</think>\n\n4\nQ", "\n", "x\ny</think>\n\n4"),
        ("A:", f"<think>{'x' * 40}\ny</think>4\nQ", "\n", f"<think>{'x' * 40}\ny</think>4"),
        ("A:<think>\n", "x\ny\n", "\n", None),
        ("A:<think>\n", "x</think>4", "</think>", "x"),
        ("A:<think>\n\n</think>", "4\nQ", "\n", "4"),
        ("A:", "4\n<think>", "\n", "4"),
    ],
)
def test_stops_apply_after_a_thought(tiny_gpt2, prompt, text, stop, kept):
    tokenizer = Tokenizer(tiny_gpt2 / "tokenizer.json")
    stops, prompt, ids = Stops([stop], tokenizer), tokenizer.encode(prompt), tokenizer.encode(text)
    end = kept and len(kept + stop)
    assert {stops(prompt, ids, seen) for seen in range(end or len(ids))} == {end}
    assert stops.cut(prompt, text) == (kept or text)


def test_looking_for_a_stop_decodes_only_the_end_of_a_long_text(tiny_gpt2, monkeypatch):
    tokenizer, lengths = Tokenizer(tiny_gpt2 / "tokenizer.json"), []
    ids, decode = byte_tokenizer().encode("word " * 400 + "THE END").ids, tokenizer.decode
    monkeypatch.setattr(tokenizer, "decode", lambda ids, after=(): lengths.append(len(ids)) or decode(ids, after))
    assert Stops(["THE E"], tokenizer)([0], ids, seen=2002) == 2005
    assert max(lengths) < 40


def test_stored_rows_that_stopped_inside_a_thought_are_not_joined_by_new_ones(study, monkeypatch):
    options = [
        'prefill="\\n<think>"',
        "max_new_tokens=60",
        "strategies=sample",
        "metrics=[length]",
        "stop=[a, b, c, d, e, f, g, h, i, j, k]",
    ]
    with monkeypatch.context() as earlier:
        earlier.setattr(Stops, "_thought_start", lambda *_: None)
        experiments.run(experiments.load_config(study, options), "out", report=False, quiet=True)
    manifest = study.with_name("out") / "manifest.json"
    manifest.write_text(manifest.read_text().replace("stops_after_thoughts", "unused"))
    with pytest.raises(experiments.ExperimentError, match="does not end where its stop string now applies"):
        experiments.run(experiments.load_config(study, options), "out", report=False, quiet=True)


def test_a_stop_string_counts_only_after_the_tokens_that_min_tokens_asks_for(tiny_gpt2):
    model, cell = Model(str(tiny_gpt2)), "logit_bias({'a': 1000}) | min_tokens(3) | greedy"
    (row,) = model.generate("Hi", cell, max_new_tokens=9, stop=["aa"]).itertuples()
    assert (row.text, len(row.tokens), row.finish_reason) == ("aa", 4, "stop")
    assert "".join(model.stream("Hi", cell, max_new_tokens=9, stop=["a"])) == "aaa"
