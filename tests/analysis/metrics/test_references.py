import numpy as np
import pandas as pd
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from analysis import AnalysisError, measure

TEXTS = ["The cat sat on a mat today.", "", "Dogs are running in the park.\nThey bark.", "It rains all day, it seems."]
REFERENCES = [["The cat sat on the mat today."], ["Hello."], ["They bark.\nA dog runs in the park.", "Dogs run."]]
REFERENCES += [["It rains all day, I think.", "Rain."]]


def measured(metric, texts=TEXTS, references=REFERENCES, **options):
    columns = {"text": texts, "reference": references} | options.pop("columns", {})
    rows = pd.DataFrame({"model": "m", "variant": "v", "strategy": "s", **columns})
    return measure(rows, [metric], **options).estimates.iloc[0]


@pytest.mark.parametrize(("metric", "scorer"), [("bleu", sacrebleu.BLEU), ("chrf", sacrebleu.CHRF)])
def test_a_corpus_score_and_its_jackknife_are_sacrebleus(metric, scorer):
    def expected(rows, peer):
        streams = [[([*REFERENCES[row], None])[number] for row in rows] for number in (0, 1)]
        return peer.corpus_score([TEXTS[row] for row in rows], streams).score

    ours, peer = measured(metric), scorer()
    assert ours.value == pytest.approx(expected(range(4), peer)) and ours.note == str(peer.get_signature())
    np.testing.assert_allclose(ours.left_out, [expected(set(range(4)) - {row}, scorer()) for row in range(4)])
    assert ours.ci_low < ours.value < ours.ci_high


@pytest.mark.parametrize(("metric", "kind"), [("rouge1", "rouge1"), ("rouge2", "rouge2"), ("rouge_l", "rougeLsum")])
def test_rouge_is_the_mean_against_the_closest_reference(metric, kind):
    peer = RougeScorer([kind], use_stemmer=True)
    pairs = zip(TEXTS, REFERENCES, strict=True)
    scores = [max(peer.score(reference, text)[kind].fmeasure for reference in any_of) for text, any_of in pairs]
    assert measured(metric).value == pytest.approx(100 * np.mean(scores))


def test_a_thought_is_no_part_of_a_translation():
    assert measured("chrf", ["<think>Hm.</think> Hallo Welt"], ["Hallo Welt"]).value == 100


@pytest.mark.parametrize(
    ("text", "reference", "tokenizer"),
    [("今天天气很好我们去公园", "今天天气很好我们去学校", "zh"), ("ខ្ញុំចូលចិត្តញ៉ាំបាយ", "ខ្ញុំចូលចិត្តញ៉ាំនំ", "char")],
)
def test_a_script_without_spaces_gets_its_tokenizer_or_no_value(text, reference, tokenizer):
    found = measured("bleu", [text], [reference])
    assert found.value == pytest.approx(sacrebleu.corpus_bleu([text], [[reference]], tokenize=tokenizer).score)
    assert found.value > 50 and f"tok:{tokenizer}" in found.note
    assert np.isnan(measured("bleu", [text], [reference], bleu_tokenizer="intl").value)


@pytest.mark.parametrize(
    ("text", "reference", "value"),
    [
        ("Tôi thích ăn phở ở nhà hàng này", "Tái thách ơn phí ừ nhờ hồng nảy", 0),
        ("Кошка сидит на окне", "кошка сидит на окне.", 100),
        ("今天天气很好", "今天下雨了吧", 100 / 3),
        ("मैं घर जाता हूँ", "मैं घर जाती हूँ", 75),
    ],
)
def test_rouge_reads_the_words_of_any_script(text, reference, value):
    assert measured("rouge1", [text], [reference]).value == pytest.approx(value)


def test_an_unknown_tokenizer_is_refused():
    with pytest.raises(AnalysisError, match="must be one of"):
        measured("bleu", bleu_tokenizer="chinese")


def test_each_sample_is_a_corpus_of_its_own_for_the_spread():
    references = ["The cat sat on the mat today.", "It rains all day, I think."]
    ours = measured("chrf", references=references * 2, columns={"prompt_id": [0, 1, 0, 1]})
    scores = [sacrebleu.corpus_chrf(texts, [references]).score for texts in (TEXTS[:2], TEXTS[2:])]
    assert [ours.sample_mean, ours.sample_sd] == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])


def test_bleu_without_a_matching_4_gram_allows_for_those_that_the_sample_missed():
    """Clopper and Pearson's bound on 0 of 10 is 0.3085. Each text matches 4 of 6 words, 2 of 5 pairs and 1 triple."""
    ours = measured("bleu", ["a b c x d y"] * 10, ["a b c d e f"] * 10)
    assert "no 4-gram matches" in ours.note and ours.ci_low == 0
    precisions = 0.3085 + (1 - 0.3085) * np.array([4 / 6, 2 / 5, 1 / 4, 0])
    assert ours.ci_high == pytest.approx(100 * precisions.prod() ** 0.25, rel=1e-4)
