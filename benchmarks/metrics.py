"""All text metrics on 5,000 and 50,000 texts of 200 tokens; Self-BLEU4 beside NLTK; and loops."""

import itertools
import string
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from tokenizers import Tokenizer, models

from analysis import measure
from analysis.metrics.catalogue import METRICS

T = TypeVar("T")
_NLTK_TEXTS = 3  # it takes seconds for each, and the same for all
_WORDS = np.array(list(map("".join, itertools.product(string.ascii_lowercase, repeat=4))), object)[:50_257]


def corpus(count: int, length: int = 200, loops: bool = False) -> pd.DataFrame:
    """Tokens drawn from a Zipf distribution over GPT-2's vocabulary, each written as one word.

    With `loops`, every second text repeats a phrase of 20 tokens through its middle half.
    """
    random, weights = np.random.default_rng(0), 1 / np.arange(1, 50_258)
    tokens = random.choice(len(weights), (count, length), p=weights / weights.sum())
    if loops:
        tokens[::2, length // 4 : 3 * length // 4] = np.tile(tokens[::2, :20], length // 40)
    return pd.DataFrame(
        {
            "model": "none",
            "variant": "default",
            "strategy": "zipf",
            "tokens": list(tokens),
            "text": [" ".join(_WORDS[ids]) for ids in tokens],
            "finish_reason": "length",
            "logprobs": list(np.log(weights / weights.sum())[tokens]),
        }
    )


def timed(work: Callable[..., T], *arguments: object) -> tuple[float, T]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def nltk_scores(tokens: list[list[int]]) -> list[float]:
    smoothing = SmoothingFunction().method1
    others = (tokens[:i] + tokens[i + 1 :] for i in range(_NLTK_TEXTS))
    return [sentence_bleu(rest, text, smoothing_function=smoothing) for rest, text in zip(others, tokens, strict=False)]


def main() -> None:
    small, large = corpus(5_000), corpus(50_000)
    names = [name for name, metric in METRICS.items() if set(metric.reads) <= set(small.columns)]
    first, second = (timed(measure, rows, names)[0] for rows in (small, large))
    print(f"{len(names)} metrics with intervals: {', '.join(names)}")
    print(f"  5,000 texts: {first:.1f} s\n  50,000 texts: {second:.1f} s, {second / first:.1f} times as long")

    ours, measured = timed(measure, small, ["self_bleu4"])
    theirs, scores = timed(nltk_scores, [ids.tolist() for ids in small["tokens"]])
    gap = np.abs(measured.texts["self_bleu4"][:_NLTK_TEXTS] - scores).max()
    print(f"Self-BLEU4 of 5,000 texts\n  decodelab, with its interval: {ours:.1f} s")
    print(f"  NLTK: {theirs:.1f} s for {_NLTK_TEXTS} texts, so {theirs * len(small) / _NLTK_TEXTS:,.0f} s for all")
    print(f"  largest difference on those texts: {gap:.1e}")

    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(_WORDS)}))
    for length in (8_000, 32_000):
        rows = corpus(1_000, length, loops=True)
        seconds, found = timed(lambda rows: measure(rows, ["loop_rate", "loop_share"], tokenizer=tokenizer), rows)
        print(
            f"Loops in 1,000 texts of {length:,} tokens: {seconds:.1f} s, for {found.cells['value'].round(3).tolist()}"
        )


if __name__ == "__main__":
    main()
