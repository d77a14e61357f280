"""Evaluates metrics over the cells of a run."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tokenizers import Tokenizer

from analysis.answers.grader import NO_ANSWER, RIGHT, WRONG, Grader
from analysis.answers.grading import Grading
from analysis.answers.inference import settle
from analysis.answers.readers import answer_keys
from analysis.code.sandbox import TIME_LIMIT, Sandbox
from analysis.errors import AnalysisError
from analysis.keys import CELL, HUMAN, ROW
from analysis.metrics import code, forced
from analysis.metrics.accuracy import graded, majority_at, pass_at
from analysis.metrics.base.custom import CustomMetric, MetricFailed
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.notation import name_in
from analysis.metrics.base.texts import UNORDERED, Texts, usual_maximum
from analysis.metrics.catalogue import FORCED, METRICS, find_metrics, refuse_unreadable
from analysis.runs.pairing import digest_of
from analysis.runs.schema import METRIC_COLUMNS
from analysis.scorers.scorer import release
from analysis.statistics.estimate import RESAMPLING, Estimate, join_notes
from analysis.statistics.intervals import interval

_ABSENT = {
    "finish_reason": "given text has no finish reason",
    "kept_size": "only sampled text has a kept set",
    "kept_mass": "only sampled text has a kept set",
    "accepted": "no draft model proposed tokens",
    "cost": "the cost of this text was not recorded",
    "reward_calls": "no search of ours is known to have made this text",
    "matched": "there is no pattern or schema to match",
    "reference": "the human text is the reference",
    **dict.fromkeys(FORCED, "only a chain of rules can be given tokens, and this is not one"),
}


class Measurements(NamedTuple):
    estimates: pd.DataFrame
    """One row a cell, metric and scorer, with all that tables and comparisons need."""
    texts: pd.DataFrame
    """One row a text, with a column for each metric that has per-text values."""

    @classmethod
    def joined(cls, parts: Iterable["Measurements"]) -> "Measurements":
        return cls(*(pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True)))

    @property
    def cells(self) -> pd.DataFrame:
        """The content of `metrics.csv`."""
        return self.estimates[METRIC_COLUMNS]


def measure(
    generations: pd.DataFrame,
    metrics: Iterable[str | type[CustomMetric]],
    *,
    answer_pattern: str | None = None,
    confidence: float = 0.9,
    grader: str | type[Grader] | None = None,
    bleu_tokenizer: str = "13a",
    python: str | None = None,
    sandbox: str | None = None,
    time_limit: float = TIME_LIMIT,
    tokenizer: Tokenizer | None = None,
) -> Measurements:
    """Evaluate `metrics` on each cell of `generations`, a table with the columns of a run's `generations/`.

    Only the cell's key and the columns that the metrics read are required. Metrics of answers read `answer`, which for
    the grader `code` holds the tests. Those of overlap read `reference`, and MAUVE `features`. A column such as
    `logprobs:gpt2` holds the output of another model than the cell's. A prompt is known by `prompt_id`, or else by
    `prompt`, or else by its position in its cell. `tokenizer` places loops and thoughts among the tokens. A class among
    the metrics may be followed by its name with arguments, which then stands for it.
    """
    entries = [metrics] if isinstance(metrics, str) else list(metrics)
    classes = {entry.name: entry for entry in entries if not isinstance(entry, str)}
    called = {name_in(entry) for entry in entries if isinstance(entry, str)}
    names = [x if isinstance(x, str) else x.name for x in entries if isinstance(x, str) or x.name not in called]
    chosen = find_metrics(names, classes)
    for metric in chosen.values():
        metric.check()
    name, custom = (grader.name, grader()) if isinstance(grader, type) else (grader, None)
    grading = Grading(answer_pattern, confidence, name, None, custom, Sandbox(sandbox, python, time_limit))
    refuse_unreadable(chosen, grading)
    if "answer" in generations and any("answer" in metric.reads for metric in chosen.values()):
        answered = generations.dropna(subset="answer")
        grading = settle(grading, dict(zip(answer_keys(answered), map("row {}".format, answered.index), strict=True)))
    try:
        return measure_with(generations, chosen, Texts(pd.DataFrame(), None, grading, bleu_tokenizer, tokenizer))
    finally:
        release()


def measure_with(
    generations: pd.DataFrame, metrics: Mapping[str, Metric], blank: Texts, reward: Metric | None = None
) -> Measurements:
    """`blank` has no rows, and all else that a metric is given. Its grading is settled.

    A user's metric that fails has a note in place of its value, unless none has a value.
    """
    estimates, per_text, failures = [], [], []
    for texts in _cells(generations, blank):
        of_cell = []
        columns: dict[str, Any] = {}
        if reward:
            columns["reward"] = rewards_of(texts, reward)
            texts.rows["reward"] = np.nan_to_num(columns["reward"], nan=-np.inf, neginf=-np.inf, posinf=np.inf)
        for name, metric in metrics.items():
            for scorer, suffix, seen in _under_each_scorer(texts, metric):
                try:
                    estimate = _estimate(seen, metric)
                except MetricFailed as error:
                    failures.append(error)
                    estimate = Estimate.missing(len(texts), str(error))
                of_cell.append({"metric": name, "scorer": scorer, **describe_estimate(estimate, metric)})
                if estimate.per_text is not None:
                    columns[name + suffix] = estimate.per_text
        verdicts = _verdicts(texts, metrics)
        cell = describe_cell(texts) | _count_failures(texts, metrics, verdicts.get("verdict"))
        cell["by_k"] = json.dumps(_by_k(texts, metrics))
        estimates += [cell | estimate for estimate in of_cell]
        per_text.append(
            texts.rows[ROW].join(
                pd.DataFrame(columns | verdicts | _names_found(texts, metrics), index=texts.rows.index)
            )
        )
    if failures and all(np.isnan(estimate["value"]) for estimate in estimates):
        raise failures[0]
    return Measurements(pd.DataFrame(estimates), pd.concat(per_text, ignore_index=True))


def rewards_of(texts: Texts, metric: Metric) -> NDArray[np.float64]:
    """Each text's value, turned so that more is better. It is NaN where the text has none."""
    values, is_whole = (
        np.full(len(texts), np.nan),
        texts.rows[texts.needed(metric.reads)].notna().all(axis=1).to_numpy(),
    )
    whole = texts if is_whole.all() else dataclasses.replace(texts, rows=texts.rows[is_whole], memo={})
    if is_whole.any() and (per_text := metric.compute(whole).per_text) is not None:
        values[is_whole] = per_text
    return -values if metric.direction < 0 else values


def _verdicts(texts: Texts, metrics: Mapping[str, Metric]) -> dict[str, list[Any]]:
    """Each row's answer and what became of it. Where no text is graded, the answer is the likeliest choice."""
    measured = [set(metric.reads) for metric in metrics.values() if _has(texts, metric.reads)]
    if any({"text", "answer"} <= reads for reads in measured):
        answers = [text.answer and text.answer.value for text in graded(texts)]
        details = pd.DataFrame([dict(text.details) for text in graded(texts)], dtype=object).to_dict("list")
        pairs = zip(texts.rows["text"], graded(texts), strict=True)
        details["written_answer"] = [
            (found.answer and text[slice(*found.answer.span)]) or None for text, found in pairs
        ]
        return {"given_answer": answers, "verdict": [text.verdict for text in graded(texts)], **details}  # type: ignore[dict-item]
    if any("choice_logprobs" in reads for reads in measured):
        per_character = "choice_accuracy" not in metrics
        answers = [", ".join(letters) or None for letters in forced.likeliest_choices(texts, per_character)]
        credits = zip(answers, forced.credit(texts, per_character), strict=True)
        verdicts = [RIGHT if credit == 1 else WRONG if answer else NO_ANSWER for answer, credit in credits]
        return {"given_answer": answers, "verdict": verdicts}
    return {}


def _names_found(texts: Texts, metrics: Mapping[str, Metric]) -> dict[str, list[Any]]:
    if not (any(metric.looks_at_code for metric in metrics.values()) and _has(texts, ["text"])):
        return {}
    return {"made_up": [", ".join([*text.invented, *text.unknown]) or None for text in code.findings(texts)[0]]}


def _by_k(texts: Texts, metrics: Mapping[str, Metric]) -> dict[str, list[list[float]]]:
    """pass@k and maj@k, each as k, value and interval."""
    samples = int(np.bincount(texts.prompt).min())
    if samples < 2 or not any(
        {"text", "answer"} <= set(metric.reads) and _has(texts, metric.reads) for metric in metrics.values()
    ):
        return {}
    counts = sorted({*range(1, min(samples, 5)), *(2**power for power in range(samples.bit_length())), samples})
    curves = {}
    for name, at in ({"pass@k": pass_at} | ({"maj@k": majority_at} if texts.grading.reads_answers else {})).items():
        points = [describe_estimate(at(texts, k), METRICS["pass@1"]) for k in counts]
        curves[name] = [[k, x["value"], x["ci_low"], x["ci_high"]] for k, x in zip(counts, points, strict=True)]
    return curves


def _has(texts: Texts, columns: Iterable[str]) -> bool:
    return all(column in texts.rows and texts.rows[column].notna().all() for column in texts.needed(columns))


def _count_failures(texts: Texts, metrics: Mapping[str, Metric], verdicts: list[str] | None) -> dict[str, float]:
    """Either count can decide a comparison on a task. Open-ended text is meant to reach the cap."""
    is_task = any(metric.is_of_a_task for metric in metrics.values())
    return {
        "no_answer": verdicts.count(NO_ANSWER) if verdicts else np.nan,
        "cut_off": texts.cut_off if is_task and texts.cut_off is not None else np.nan,
    }


def _cells(generations: pd.DataFrame, blank: Texts) -> Iterator[Texts]:
    if generations.empty or not set(CELL) <= set(generations.columns):
        raise AnalysisError(f"measuring needs one or more rows, with the columns {', '.join(CELL)}")
    rows = generations.reset_index(drop=True)
    # One prompt for all, as in unconditional generation, tells no row from another.
    if "prompt_id" not in rows and "prompt" in rows and rows["prompt"].notna().all() and rows["prompt"].nunique() > 1:
        rows["prompt_id"] = np.unique(rows["prompt"].astype(str), return_inverse=True)[1]
    elif "prompt_id" not in rows:
        rows["prompt_id"] = rows.groupby([*CELL, *rows.filter(["sample"])], dropna=False).cumcount()
    if "sample" not in rows:
        rows["sample"] = rows.groupby([*CELL, "prompt_id"], dropna=False).cumcount()
        rows[UNORDERED] = rows["sample"] > 0
    if (repeated := rows.duplicated(ROW)).any():
        first = rows[repeated].iloc[0]
        raise AnalysisError(f"{first['strategy']} has sample {first['sample']} of prompt {first['prompt_id']} twice")
    has_references = "reference" in rows and bool(rows["reference"].notna().any())
    cells = dict(iter(rows.groupby(CELL, sort=False, dropna=False)))
    for (model, variant, _), cell in cells.items():
        human = cells.get((model, variant, HUMAN))
        reference = None if human is None else Texts(human)
        yield dataclasses.replace(blank, rows=cell, reference=reference, has_references=has_references, memo={})


def _under_each_scorer(texts: Texts, metric: Metric) -> Iterator[tuple[str, str, Texts]]:
    """Each scorer's name, the suffix of its column, and the texts with that column in the place of the model's own."""
    if (column := metric.scored) is None:
        yield "", "", texts
        return
    others = [name for name in texts.rows.columns if name.startswith(f"{column}:")]
    if column in texts.rows or not others:
        yield texts.rows["model"].iloc[0], "", texts

    def swapped(side: Texts, other: str) -> Texts:
        reference = side.reference and swapped(side.reference, other)
        return dataclasses.replace(side, rows=side.rows.assign(**{column: side.rows[other]}), reference=reference)

    for other in others:
        yield other.partition(":")[2], other.removeprefix(column), swapped(texts, other)


def _estimate(texts: Texts, metric: Metric) -> Estimate:
    for column in texts.needed(metric.reads):
        if column not in texts.rows:
            raise AnalysisError(f"{metric.heading} needs the column {column!r}")
        if absent := int(texts.rows[column].isna().sum()):
            return Estimate.missing(len(texts), _ABSENT.get(column, f"{absent} of {len(texts)} texts have no {column}"))
    estimate = _pooled(texts, metric) if metric.pools_samples else metric.compute(texts)
    if estimate.left_out is None:
        return estimate
    # It is stored in the order of the prompts' ids.
    by_id = texts.prompt[np.unique(texts.rows["prompt_id"], return_index=True)[1]]
    return dataclasses.replace(estimate, left_out=estimate.left_out[by_id])


def _pooled(texts: Texts, metric: Metric) -> Estimate:
    """Texts that are pooled cannot be weighted. So no prompt gives more samples than the typical one has."""
    most = np.quantile(np.bincount(texts.prompt), 0.5, method="lower")
    is_kept = pd.Series(texts.turn).groupby(texts.prompt).rank(method="first").to_numpy() <= most
    estimate = metric.compute(texts if is_kept.all() else Texts(texts.rows[is_kept]))
    surplus = texts.note(int((~is_kept).sum()), "left out, whose prompts have more samples than most")
    by_sample = [
        metric.compute(Texts(texts.rows.iloc[rows])).value for rows in texts.by_sample if len(rows) < len(texts)
    ]
    return dataclasses.replace(estimate, note=join_notes(estimate.note, surplus), by_sample=by_sample)


def describe_estimate(estimate: Estimate, metric: Metric) -> dict[str, Any]:
    low, high, note = interval(
        estimate,
        metric.bounds,
        is_share=metric.is_share,
        is_exponential=metric.is_exponential,
        may_be_fixed=metric.may_be_fixed,
    )
    by_sample = np.asarray([] if estimate.by_sample is None else estimate.by_sample, float)
    return {
        "value": estimate.value,
        "ci_low": low,
        "ci_high": high,
        "n": estimate.n,
        "note": join_notes(estimate.note, note),
        **{name: getattr(metric, name) for name in ("heading", "decimals", "is_percent", "is_share", "direction")},
        **{name: getattr(metric, name) for name in ("is_exponential", "summary")},
        "span": metric.bounds[1] - metric.bounds[0],
        "ideal": float("nan") if metric.ideal is None else metric.ideal,
        "sample_mean": by_sample.mean() if len(by_sample) > 1 else np.nan,
        "sample_sd": by_sample.std(ddof=1) if len(by_sample) > 1 else np.nan,
        **{name: getattr(estimate, name) for name in RESAMPLING},
    }


def describe_cell(texts: Texts) -> dict[str, Any]:
    """The cell's key, and what tells whether another cell is like it."""
    prompts = texts.rows.drop_duplicates("prompt_id").sort_values("prompt_id")
    return {
        **{key: texts.rows[key].iloc[0] for key in CELL},
        "texts": len(texts),
        "reach": usual_maximum(texts.lengths) if "tokens" in texts.rows else 0,
        "prompt_ids": digest_of(prompts["prompt_id"].tolist()),
        "prompt_texts": digest_of(prompts.get("prompt", ())),
    }
