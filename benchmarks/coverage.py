"""How often intervals cover a metric's expectation, and how often two seeds of one strategy seem to differ."""

import numpy as np
import pandas as pd

from analysis import measure
from analysis.comparing.differences import compared
from analysis.statistics.estimate import Estimate

_LAW = np.cumsum(1 / np.arange(1, 2001) ** 1.05)
_TOPICS = np.random.default_rng(0).normal(size=(20, 16))
_TRIALS = 200  # each of two seeds
_OF_TEXTS = [
    *("perplexity", "coherence", "length", "repetition", "loop_start", "rep_2", "diversity", "accuracy"),
    *("self_bleu2", "self_bleu4", "distinct_1", "distinct_2", "distinct_4", "singleton_2", "zipf"),
]
_SETTINGS = {
    (16, 1): _OF_TEXTS,
    (100, 1): [*_OF_TEXTS, "mauve"],
    (40, 4): [*_OF_TEXTS, "pass@2", "majority_vote", "maj@3", "best@2", "bleu", "chrf", "rouge1", "sample_self_bleu4"],
}

Prompts = list[tuple[int, float, float]]


def draw_prompts(random: np.random.Generator, count: int) -> Prompts:
    """Prompts differ in topic, in how hard they are to continue, and in how often they are answered right."""
    topics = random.integers(len(_TOPICS), size=count).tolist()
    return list(zip(topics, random.gamma(4, 0.6, count), random.beta(1, 2, count), strict=True))


def draw_texts(
    random: np.random.Generator,
    prompts: Prompts,
    strategy: str = "s",
    samples: int = 1,
    looping: float = 0.25,
    harder: float = 1.0,
) -> pd.DataFrame:
    """Texts of 8 to 59 tokens from a Zipf law that the topic bends. Some end in a loop, which shifts their features."""
    rows = []
    for prompt_id, (topic, hardness, skill) in enumerate(prompts):
        for sample in range(samples):
            length, loops = random.integers(8, 60), random.random() < looping
            tokens = np.searchsorted(_LAW, _LAW[-1] * random.random(length))
            tokens = np.where(random.random(length) < 0.3, (7 * tokens + 97 * topic) % len(_LAW), tokens)
            if loops:
                start = random.integers(length // 2)
                tokens[start:] = np.resize(tokens[start : start + random.integers(2, 5)], length - start)
            text = " ".join(map(str, [*tokens, "####", 1 if random.random() < skill else random.integers(2, 5)]))
            logprobs, features = (
                -random.exponential(harder * hardness, length),
                random.normal(_TOPICS[topic] + 2 * loops),
            )
            rows.append((prompt_id, sample, tokens, text, logprobs, features))
    frame = pd.DataFrame(rows, columns=["prompt_id", "sample", "tokens", "text", "logprobs", "features"])
    frame["reference"] = [
        " ".join(map(str, [*range(6 + prompts[n][0] % 8), 0, 0, 1, 0, 0, 0] * 2)) for n in frame["prompt_id"]
    ]
    return frame.assign(model="m", variant="default", strategy=strategy, answer="1")


def coverage(cells: pd.DataFrame) -> "pd.Series[float]":
    """For each metric, how often the interval holds the mean value over all trials."""
    cells = cells.dropna(subset="ci_low")
    expectation = cells.groupby("metric")["value"].transform("mean")
    return (
        ((cells["ci_low"] <= expectation) & (expectation <= cells["ci_high"]))
        .groupby(cells["metric"])
        .mean()
        .astype(float)
    )


def false_findings(estimates: pd.DataFrame) -> "pd.Series[float]":
    """For each metric, how often its two estimates in one trial differ at the 5% level."""
    found = []
    for _, pair in estimates.groupby(["metric", "variant"]):
        first, second = map(Estimate.stored, pair.to_dict("records"))
        p = compared(first, second, pair.iloc[0], paired=True).p
        found.append((pair["metric"].iloc[0], p < 0.05))
    return pd.DataFrame(found).groupby(0)[1].mean()


def main() -> None:
    random, columns = np.random.default_rng(0), {}
    for (count, samples), metrics in _SETTINGS.items():
        trials = []
        for trial in range(_TRIALS):
            prompts = draw_prompts(random, count)
            cells = [draw_texts(random, prompts, seed, samples) for seed in "ab"]
            humans = [draw_texts(random, prompts, "human", looping=0)] if "mauve" in metrics else []
            trials.append(measure(pd.concat(cells + humans).assign(variant=trial), metrics).estimates)
        estimates = pd.concat(trials, ignore_index=True).query("strategy != 'human'")
        columns[f"{count} x {samples}", "covered"] = coverage(estimates)
        columns[f"{count} x {samples}", "differ"] = false_findings(estimates)
    table = 100 * pd.DataFrame(columns)
    print(pd.concat([table, table.agg(["min", "mean", "max"])]).to_string(float_format="{:.1f}".format, na_rep=""))


if __name__ == "__main__":
    main()
