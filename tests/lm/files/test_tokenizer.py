import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st

from lm.files.tokenizer import Tokenizer
from tests.tiny import byte_tokenizer


def saved(backend, folder):
    backend.save(str(folder / "tokenizer.json"))
    return Tokenizer(folder / "tokenizer.json")


def test_a_continuation_keeps_its_leading_space(tmp_path):
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<s>": 0, "▁a": 1, "▁word": 2}, unk_token="<s>"))
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A <s>", special_tokens=[("<s>", 0)])
    tokenizer = saved(backend, tmp_path)
    assert backend.decode([2]) == "word"
    assert tokenizer.decode([2], after=[1]) == " word"
    assert (tokenizer.start_ids, tokenizer.encode("a word")) == ([0], [1, 2])


def test_saved_truncation_and_padding_do_not_apply(tmp_path):
    backend = byte_tokenizer()
    backend.enable_truncation(3)
    backend.enable_padding(length=20)
    assert len(saved(backend, tmp_path).encode("0123456789")) == 10


@given(st.text(st.sampled_from("a '.\né你🙂"), max_size=12), st.integers(0, 40))
@example("the word 'social' .", 8)
def test_text_cut_anywhere_loses_no_character(tiny_gpt2, text, cut):
    tokenizer = Tokenizer(tiny_gpt2 / "tokenizer.json")
    ids = tokenizer.encode(text)
    assert text.encode()[:cut].decode(errors="ignore") + tokenizer.decode(ids[cut:], after=ids[:cut]) == text
