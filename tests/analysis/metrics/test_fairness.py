"""What a cell's value must not depend on: the order of its rows, a prompt's number of samples, or the last token."""

import numpy as np
import pandas as pd
import pytest

from analysis import CorpusMetric, measure

CELL = {"model": "m", "variant": "v", "strategy": "s"}


def test_prompts_weigh_alike_however_many_samples_they_have():
    prompts = [0] * 40 + [n for n in range(1, 10) for _ in range(2)]
    rows = pd.DataFrame({**CELL, "prompt_id": prompts, "answer": "0", "text": [str(n) for n in prompts]})
    rows["tokens"], rows["logprobs"] = [[n] for n in prompts], [[-10.0 * (n == 0)] for n in prompts]
    cells = measure(rows, ["accuracy", "perplexity", "distinct_1"]).cells
    assert cells.value.tolist() == pytest.approx([0.1, np.e, 0.5])


def test_mauve_is_one_value_in_any_order():
    features = list(np.random.default_rng(0).normal(size=(80, 6)).astype(np.float32))
    rows = pd.DataFrame({**CELL, "strategy": ["human", "s"] * 40, "features": features, "tokens": [[1]] * 80})
    first, second = (measure(rows.sample(frac=1, random_state=seed), ["mauve"]).cells.value.max() for seed in (0, 1))
    assert first == second


def test_rows_without_ids_are_samples_of_their_prompts_text():
    rows = pd.DataFrame({**CELL, "prompt": list("abab"), "text": list("1211"), "answer": "1"})
    assert measure(rows, ["pass@2"]).cells.value[0] == 1


@pytest.mark.parametrize(
    ("ending", "tokens", "loops"), [(" ", [9], 1), (" Wa", [9, 8], 1), ("", [9], 1), (" The end", [9, 8], 0)]
)
def test_a_loop_counts_though_its_last_token_is_a_space_half_a_word_or_a_stop_string(ending, tokens, loops):
    row = {**CELL, "text": " Wait, again." * 10 + ending, "tokens": [1, 2, 3, 4] * 10 + tokens}
    assert measure(pd.DataFrame([row]), ["repetition"]).cells.value[0] == loops


def test_words_are_characters_in_a_script_without_spaces():
    assert measure(pd.DataFrame([{**CELL, "text": "你好你好你"}]), ["rep_2"]).cells.value[0] == 0.5


def test_a_corpus_metric_gets_whole_prompts_and_its_error_spares_the_other_metrics():
    calls = []

    class Samples(CorpusMetric):
        def __call__(self, rows):
            calls.append(set(rows.groupby("prompt_id").size()))
            return len(rows)

    class Broken(CorpusMetric):
        def __call__(self, rows):
            return 1 / 0

    class Large(CorpusMetric):
        def __call__(self, rows):
            return rows.iloc[15].prompt_id

    rows = pd.DataFrame({**CELL, "prompt_id": list(range(8)) * 2, "tokens": [[1]] * 16})
    cells = measure(rows, [Samples, Broken, Large, "length"]).cells
    assert calls == [{2}] * 321 and cells.value.tolist() == pytest.approx([16, np.nan, 7, 1], nan_ok=True)
    assert "ZeroDivisionError" in cells.note[1] and "no interval" in cells.note[2]
