"""All text metrics, with their intervals, on 5,000 and 50,000 texts of 200 tokens; and Self-BLEU4 beside NLTK."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from analysis import measure
from analysis.metrics.catalogue import METRICS

T = TypeVar("T")
_NLTK_TEXTS = 3  # it takes seconds for each, and the same for all


def corpus(count: int) -> pd.DataFrame:
    """Tokens drawn from a Zipf distribution over GPT-2's vocabulary, each written as one word."""
    random, weights = np.random.default_rng(0), 1 / np.arange(1, 50_258)
    tokens = random.choice(len(weights), (count, 200), p=weights / weights.sum())
    return pd.DataFrame(
        {
            "model": "none",
            "variant": "default",
            "strategy": "zipf",
            "tokens": list(tokens),
            "text": [" ".join(map(str, ids)) for ids in tokens.tolist()],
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


if __name__ == "__main__":
    main()
