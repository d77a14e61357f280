from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import decoding
from experiments import ExperimentError, probes
from experiments.probes.swapping import Fork
from lm import Checkpoint
from tests.decoding.markov import Markov
from tests.tiny import gpt2_tensors, write_gpt2

DATA = {"source": "docs.jsonl", "prompt_tokens": 12, "limit": 6}


@pytest.fixture(scope="module")
def next_token(tiny_gpt2):
    """The distribution after each token of a text that follows the start token, by a plain forward pass."""
    checkpoint = Checkpoint(str(tiny_gpt2))

    def laws(text, start=()):
        ids = [*start, *checkpoint.tokenizer.encode(text)]
        return ids, softmax(np.asarray(checkpoint.load("float32")(np.array([ids]))[0], float), axis=1)

    return laws


@pytest.mark.figure_files
def test_repeat_multiplies_each_copys_tokens(study, tiny_gpt2, decodelab, next_token):
    result = decodelab("probe", "repeat", "$x^$", "--times", 3, "--model", tiny_gpt2, "--out", "p")
    ids, laws = next_token("$x^$ $x^$ $x^$", start=[256])
    expected = [own.prod() for own in np.split(laws[np.arange(14), ids[1:]], [4, 9])]
    np.testing.assert_allclose(pd.read_csv("p/repeat.csv").probability, expected, rtol=1e-3)
    assert "per_token" in result.stdout and sorted(path.suffix for path in Path("p").iterdir()) == [
        ".csv",
        ".pdf",
        ".png",
    ]


def test_shape_counts_what_k_and_p_keep(tiny_gpt2, next_token):
    table = probes.shape(tiny_gpt2, ["go"], strategies=["top_k(5)", "top_p(0.9)"]).table
    sums = np.sort(next_token("go")[1][-1])[::-1].cumsum()
    assert table.kept_size.tolist() == [5, (sums < 0.9).sum() + 1]
    np.testing.assert_allclose(table.kept_mass, sums[table.kept_size - 1], rtol=1e-4)


def test_a_fork_swaps_one_token_and_keeps_the_random_numbers():
    memoryless = Markov(np.log(np.tile(np.float32([0.4, 0.3, 0.2, 0.1]), (4, 1))))
    cells = ["sample", *(decoding.Strategy((), Fork(at)) for at in (-1, 3))]
    rows = decoding.generate(memoryless, [[0]], cells, max_new_tokens=8, samples=30)
    plain, unforked, forked = np.reshape([row.tokens for row in rows], (3, 30, 8))
    assert (plain == unforked).all()
    plain[:, 3] = plain[:, 3] == 0
    assert (plain == forked).all()


def test_fork_measures_each_step(study, tiny_gpt2):
    probe = probes.fork(tiny_gpt2, strategies=["greedy"], steps=[0, 5], data=DATA, max_new_tokens=10, quiet=True)
    checkpoint = Checkpoint(str(tiny_gpt2))
    model, changed = checkpoint.load("float32"), []
    for number in range(6):
        texts = np.array([checkpoint.tokenizer.encode(f"Document {number} s") + [0] * 10] * 2)
        for end in range(12, 22):
            ranked = np.argsort(-np.asarray(model(texts))[:, end - 1, :256])
            texts[:, end] = ranked[0, 0], ranked[1, int(end == 17)]
        changed.append(np.mean(texts[0, 18:] != texts[1, 18:]))
    assert probe.table.step.tolist() == [0, 5] and probe.table.changed[1] == pytest.approx(np.mean(changed))
    with pytest.raises(ExperimentError, match="steps from 0 to 8"):
        probes.fork(tiny_gpt2, steps=[9], data=DATA, max_new_tokens=10)


def test_determinism_finds_the_near_ties_that_bfloat16_rounds_away(study, decodelab):
    tensors = gpt2_tensors()
    tensors["wte.weight"][1::2] = tensors["wte.weight"][:-1:2] * 1.0001
    options = ["--source=docs.jsonl", "--prompt-tokens=12", "--limit=6", "--batch-sizes=6", "--max-new-tokens=10"]
    assert decodelab("probe", "determinism", "--model", write_gpt2(Path("twins"), tensors), *options).exit_code == 0
    (row,) = pd.read_csv("runs/probes/determinism.csv").itertuples()
    assert (row.dtype, row.changed) == ("bfloat16", 1) and 0 < row.median_margin < 0.001
