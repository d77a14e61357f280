from hypothesis import given
from hypothesis import strategies as st

from analysis.text.token_stream import TokenStream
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
        certain = stops.certain(text)
        assert final.startswith(certain)
        assert stop in text or stop.startswith(text.removeprefix(certain))


def test_looking_for_a_stop_decodes_only_the_end_of_a_long_text(tiny_gpt2, monkeypatch):
    tokenizer, lengths = Tokenizer(tiny_gpt2 / "tokenizer.json"), []
    ids, decode = byte_tokenizer().encode("word " * 400 + "THE END").ids, tokenizer.decode
    monkeypatch.setattr(tokenizer, "decode", lambda ids, after: lengths.append(len(ids)) or decode(ids, after))
    assert Stops(["THE E"], tokenizer)([0], ids, seen=2002) == 2005
    assert max(lengths) < 20
