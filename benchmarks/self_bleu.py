"""Self-BLEU4 of 5,000 and 50,000 texts of 200 tokens, drawn from a Zipf law over GPT-2's vocabulary."""

import time

import numpy as np
import pandas as pd

from analysis import measure


def main() -> None:
    law = 1 / np.arange(1, 50_258)
    print("| Texts | Seconds |\n|--:|--:|")
    for count in (5_000, 50_000):
        tokens = np.random.default_rng(0).choice(len(law), (count, 200), p=law / law.sum())
        rows = pd.DataFrame({"model": "none", "variant": "default", "strategy": "zipf", "tokens": list(tokens)})
        start = time.perf_counter()
        measure(rows, ["self_bleu4"])
        print(f"| {count:,} | {time.perf_counter() - start:.1f} |")


if __name__ == "__main__":
    main()
