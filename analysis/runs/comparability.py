"""Warns where cells differ in more than their strategy, so that their values cannot be compared."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from analysis.keys import ARM, HUMAN, KEY
from analysis.runs.schema import Manifest

UNLIKE_PROMPTS = "Unlike prompts: the cells do not all have the same ones."
DEPENDS_ON_N = r"self_bleu\d|(?:distinct|singleton)_\d|zipf|mauve"
_DEPENDS_ON_LENGTH = rf"{DEPENDS_ON_N}|rep_\d|diversity\w*|repetition\w*|loop_\w+|compression"
ALIKE = 1.25
"""The most by which the numbers of texts may differ where those metrics are compared."""
# Text that was encoded anew from another engine's output is a few tokens off that engine's cap.
_LENGTH_TOLERANCE = 1.1
_MOST_EXAMPLES = 6


def warnings_about(estimates: pd.DataFrame, manifests: Sequence[Manifest]) -> list[str]:
    """`estimates` is `Results.estimates`."""
    cells = estimates.drop_duplicates(KEY)
    generated = cells[cells["strategy"] != HUMAN]
    return [
        *_unlike_prompts(cells),
        *_unlike_amounts(generated),
        *_unlike_lengths(generated, estimates),
        *_unlike_humans(estimates),
        *_unlike_metrics(estimates),
        *_unlike_scorers(estimates),
        *_unlike_models(manifests),
        *_unlike_measuring(manifests),
        *_leaks(manifests),
        *_undecided(manifests),
        *(note for manifest in manifests for note in manifest.get("notes", ())),
    ]


def _unlike_prompts(cells: pd.DataFrame) -> Iterator[str]:
    if cells["prompt_ids"].nunique() > 1:
        yield UNLIKE_PROMPTS
        return
    # The models and variants of one run are meant to word a prompt differently.
    differ_between_runs = len({frozenset(texts) for _, texts in cells.groupby("run")["prompt_texts"]}) > 1
    differ_in_an_arm = cells.groupby(["run", *ARM])["prompt_texts"].nunique().max() > 1
    if differ_between_runs or differ_in_an_arm:
        yield "Unlike prompts: the cells have the same prompt ids, but not the same text for them."


def _unlike_amounts(cells: pd.DataFrame) -> Iterator[str]:
    if cells["texts"].nunique() > 1:
        yield f"Unlike n: {_examples(cells, cells['texts'])}. Self-BLEU, distinct-n, Zipf and MAUVE depend on it."


def _unlike_lengths(cells: pd.DataFrame, estimates: pd.DataFrame) -> Iterator[str]:
    """The cap of scored text is not known. Its length is only a matter where a metric grows or falls with it."""
    if cells["cap"].nunique() > 1:
        capped = cells.dropna(subset="cap")
        yield f"Unlike lengths: max_new_tokens is {_examples(capped, capped['cap'].astype(int))}."
        return
    lengths = cells["cap"].fillna(cells["reach"]).astype(int)
    concerned = estimates["heading"][estimates["metric"].str.fullmatch(_DEPENDS_ON_LENGTH)].unique()
    if len(concerned) and lengths.max() > _LENGTH_TOLERANCE * lengths.min():
        yield (
            f"Unlike lengths: the longer texts have about this many tokens: {_examples(cells, lengths)}. "
            f"That alone changes {', '.join(concerned)}."
        )


def _unlike_humans(estimates: pd.DataFrame) -> Iterator[str]:
    pooled = estimates[estimates["metric"].str.fullmatch(DEPENDS_ON_N)]
    pairs = pooled[pooled["strategy"] != HUMAN].merge(pooled[pooled["strategy"] == HUMAN], on=["run", *ARM, "measure"])
    if names := list(pairs["measure"][pairs["n_x"] > ALIKE * pairs["n_y"]].unique()):
        yield f"Not set against human text, of which there is less: {', '.join(names)}."


def _unlike_metrics(estimates: pd.DataFrame) -> Iterator[str]:
    runs = estimates[estimates["strategy"] != HUMAN].groupby("measure", sort=False)["run"].nunique()
    if partial := list(runs.index[runs < estimates["run"][estimates["strategy"] != HUMAN].nunique()]):
        yield f"Unlike metrics: not all runs have {', '.join(partial)}."


def _unlike_scorers(estimates: pd.DataFrame) -> Iterator[str]:
    for measure, scorers in estimates.groupby("measure", sort=False)["scorer"]:
        if scorers.nunique() > 1 and measure in ("perplexity", "coherence", "mauve"):
            yield f"Unlike scorers: {measure!s} is under each row's own model. A run can name one for all."


def _unlike_models(manifests: Sequence[Manifest]) -> Iterator[str]:
    """A model from a folder goes by a short name, which another run may have given to another model."""
    weights = collections.defaultdict(set)
    for manifest in manifests:
        for name, model in (manifest.get("models", {}) | manifest.get("scorers", {})).items():
            if "weights" in model:
                weights[name].add(model["weights"])
    for name in (name for name, fingerprints in weights.items() if len(fingerprints) > 1):
        yield f"Unlike models: {name} does not have the same weights in all runs."


def _unlike_measuring(manifests: Sequence[Manifest]) -> Iterator[str]:
    measuring = [manifest.get("measuring", {}) for manifest in manifests]
    graded = [settings for settings in measuring if settings.get("grader")]
    graders = {(settings["grader"], settings["answer_pattern"]) for settings in graded}
    if len(graders) > 1:
        named = sorted(f"{grader} with the pattern {pattern}" if pattern else grader for grader, pattern in graders)
        yield f"Unlike graders: {'; '.join(named)}."
    if len(judges := sorted({settings["judge"] for settings in measuring if "judge" in settings})) > 1:
        yield f"Unlike judges: {' and '.join(judges)}."
    if len(limits := sorted({settings["time_limit"] for settings in graded if "time_limit" in settings})) > 1:
        yield f"Unlike time limits for a program: {' and '.join(map('{:g}'.format, limits))} seconds."


def _leaks(manifests: Sequence[Manifest]) -> Iterator[str]:
    """Only earlier folders have any."""
    if leaked := max(
        (arm.get("leaked", 0) for manifest in manifests for arm in manifest.get("prompts", ())), default=0
    ):
        yield f"{leaked} of the prompts are also few-shot examples, so the model was shown their reply."


def _undecided(manifests: Sequence[Manifest]) -> Iterator[str]:
    for tuning in (manifest["tuning"] for manifest in manifests if "tuning" in manifest):
        if tuning["tied"]:
            yield (
                f"Several settings of {' and '.join(tuning['tied'])} were equally good on the "
                f"{tuning['dev']:,} prompts that chose, so the first was taken."
            )


def _examples(cells: pd.DataFrame, amounts: "pd.Series[Any]") -> str:
    """The first cell with each amount."""
    firsts = cells.assign(amount=amounts).drop_duplicates("amount").head(_MOST_EXAMPLES).to_dict("records")
    return "; ".join(f"{row['amount']} for {row['strategy']} in {row['run']}" for row in firsts)
