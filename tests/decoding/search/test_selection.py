"""`best_of` and `mbr` pick what brute force picks from a plain run's samples."""

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from decoding import DecodingError, StrategyError, Utility, generate, mbr, parse, sample
from tests.decoding.chains import Letters
from tests.decoding.markov import random_markov


class Words(Letters):
    texts = (" the", " cat", " cats", " runs", " running", "\n", ".", "")


class Longer(Utility):
    def __call__(self, candidate, reference):
        return len(candidate) > len(reference)


MODEL, PROMPTS = random_markov(8, seed=1), [[0], [3, 1]]
OPTIONS = {"max_new_tokens": 12, "eos_ids": [7], "tokenizer": Words()}
ROUGE = RougeScorer(["rougeLsum"], use_stemmer=True)
UTILITIES = {
    "chrf": lambda text, other: sacrebleu.sentence_chrf(text, [other]).score,
    "bleu": lambda text, other: sacrebleu.sentence_bleu(text, [other]).score,
    "rouge_l": lambda text, other: ROUGE.score(other, text)["rougeLsum"].fmeasure,
    "longer": Longer(),
}


@pytest.mark.parametrize(("n", "utility"), [*((8, name) for name in UTILITIES), (5, None), (70, None)])
def test_a_selection_is_brute_force_on_plain_samples(n, utility):
    chain, method = "mirostat(3) | temperature([0.8, 1.5])", f"mbr({n}, {utility!r})" if utility else f"best_of({n})"
    plain = generate(MODEL, PROMPTS, chain, samples=3 * n, **OPTIONS)
    chosen = generate(MODEL, PROMPTS, parse(f"{chain} | {method}", {"longer": Longer}), samples=3, **OPTIONS)
    winners = []
    for number, row in enumerate(chosen):
        candidates = plain[number * n : (number + 1) * n]
        texts = [Words().decode(candidate.tokens) for candidate in candidates]
        if utility:
            merits = [np.mean([UTILITIES[utility](text, other) for other in texts]) for text in texts]
        else:
            merits = [candidate.logprobs.mean() for candidate in candidates]
        winners.append(int(np.argmax(np.round(merits, 6))))
        assert row.tokens.tolist() == candidates[winners[-1]].tokens.tolist() and row.sample == number % 3
        assert row.cost == sum(len(candidate.tokens) for candidate in candidates)
    assert len(chosen) == 12 and len(set(winners)) > 2


class Broken(Utility):
    def __call__(self, candidate, reference):
        return float("nan")


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(StrategyError, match=r"unknown utility 'comet'. They are chrf, bleu, rouge_l"):
        generate(MODEL, PROMPTS, "mbr(4, 'comet')", **OPTIONS)
    with pytest.raises(StrategyError, match="all candidates would be the same"):
        parse("greedy | best_of(4)")
    with pytest.raises(DecodingError, match=r"the utility broken failed .* a finite number"):
        generate(MODEL, PROMPTS, parse(sample | mbr(2, "broken"), {"broken": Broken}), **OPTIONS)
