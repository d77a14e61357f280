import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from analysis.text.token_stream import TokenStream, split_by_token
from tests.tiny import byte_tokenizer

BYTES = byte_tokenizer()


@given(st.text(st.sampled_from("a \né你🙂"), max_size=12), st.integers(0, 20))
def test_a_character_comes_with_its_last_byte_wherever_the_prompt_ends(text, cut):
    ids, raw = BYTES.encode(text).ids, text.encode()
    stream, shown = TokenStream(BYTES, ids[:cut]), raw[:cut].decode(errors="ignore")
    for count in range(cut + 1, len(ids) + 1):
        shown += stream.step(ids[count - 1])
        assert shown == raw[:count].decode(errors="ignore")


def test_a_continuation_keeps_its_leading_space():
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁a": 0, "▁word": 1}, unk_token="▁a"))
    backend.decoder = tokenizers.decoders.Metaspace()
    assert list(map(TokenStream(backend, [0]).step, [1, 0])) == [" word", " a"]


@pytest.mark.parametrize(
    ("prompt", "tokens", "pieces"),
    [
        ([0], [4, 5, 6, 1], ["你", "", "", "ab"]),
        ([0, 4], [5, 6, 1], ["你", "", "ab"]),
        ([0], [1, 4, 5, 6], ["ab", "你", "", ""]),
        ([0], [4, 5, 6, 4, 0], ["\ufffd" * 4 + "a", "", "", "", ""]),
        ([0], [], []),
    ],
)
def test_a_run_of_byte_tokens_is_valid_or_invalid_as_a_whole(fallback_tokenizer, prompt, tokens, pieces):
    assert split_by_token("".join(pieces), fallback_tokenizer.backend, prompt, tokens) == pieces


def test_the_pieces_end_where_a_stop_string_cut_the_text():
    assert split_by_token("ab", BYTES, [0], BYTES.encode("abEND").ids) == ["a", "b", "", "", ""]
