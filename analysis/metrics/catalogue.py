"""The built-in metrics, by the question that they answer and by name."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from analysis.answers.grading import Grading
from analysis.errors import AnalysisError, unknown
from analysis.metrics import (
    accuracy,
    code,
    degeneration,
    distinct,
    forced,
    learned,
    likelihood,
    mauve,
    preference,
    references,
    repetition,
    self_bleu,
    trace,
    words,
    zipf,
)
from analysis.metrics.base.custom import CustomMetric
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.notation import instances, name_in

_FRACTION, _POSITIVE = (0.0, 1.0), (0.0, math.inf)
_WORDS, _ANSWERS = ("text",), ("text", "answer")

_fraction: Callable[..., Metric] = partial(Metric, decimals=3, bounds=_FRACTION)
_percent: Callable[..., Metric] = partial(Metric, decimals=1, bounds=_FRACTION, is_percent=True)
_share: Callable[..., Metric] = partial(_percent, is_share=True)
_success: Callable[..., Metric] = partial(_share, reads=_ANSWERS, may_read=("choices",), direction=1, ideal=1.0)
_overlap: Callable[..., Metric] = partial(
    Metric, reads=("text", "reference"), bounds=(0.0, 100.0), direction=1, ideal=100.0
)
_in_code: Callable[..., Metric] = partial(_share, reads=_WORDS, direction=-1, ideal=0.0, looks_at_code=True)
_preferred: Callable[..., Metric] = partial(_percent, reads=("text", "reference", "preference"), direction=1, ideal=1.0)
_spent: Callable[..., Metric] = partial(Metric, decimals=1, bounds=_POSITIVE, direction=-1)
_CHOICES = ("choice_logprobs", "choices", "answer")
_AT_K = re.compile(r"(pass|maj|best)@([1-9][0-9]{0,6})")

FORCED = ("choice_logprobs", "human_is_kept")
"""The columns that come from forcing given tokens through a cell's rules."""


def _under_a_model(column: str) -> dict[str, Any]:
    return {"reads": (column,), "scored": column}


def _at(kind: str, k: int) -> Metric:
    if kind == "best":
        return _success(
            partial(accuracy.best_at, k=k), f"best@{k}", samples=k, may_read=("choices", "reward", "logprobs")
        )
    compute = partial(accuracy.pass_at if kind == "pass" else accuracy.majority_at, k=k)
    return _success(compute, f"{kind}@{k}", samples=k, needs_read_answers=kind == "maj")


Classes = Mapping[str, type[CustomMetric]]

BY_QUESTION: dict[str, dict[str, Metric | type[CustomMetric]]] = {
    "Does it loop, or run on?": {
        "loop_rate": _share(degeneration.loop_rate, "Loops", reads=_WORDS, direction=-1),
        "loop_share": _percent(degeneration.loop_share, "In loops", reads=("text", "tokens"), direction=-1),
        "repetition": _share(repetition.repetition, "Repetition", may_read=_WORDS, direction=-1),
        "repetition_degen": _share(repetition.repetition_degen, "Degen rep.", direction=-1),
        "loop_start": Metric(repetition.loop_start, "Loop start", 1, may_read=_WORDS, bounds=_POSITIVE, direction=1),
        "compression": Metric(degeneration.compression, "Compression", reads=_WORDS, bounds=_POSITIVE, direction=-1),
        **{
            f"rep_{n}": _percent(partial(words.rep, order=n), f"Rep-{n}", reads=_WORDS, direction=-1) for n in (2, 3, 4)
        },
        "diversity": _percent(words.diversity, "Diversity", reads=_WORDS, direction=1),
        "diversity_simctg": _percent(words.diversity_simctg, "SimCTG diversity", decimals=2, reads=_WORDS, direction=1),
        "length": Metric(trace.length, "Length", 1, bounds=_POSITIVE),
        "thought_length": Metric(degeneration.thought_length, "Thought", 1, reads=("text", "tokens"), bounds=_POSITIVE),
        "eos_rate": _share(trace.eos_rate, "Ended", reads=("finish_reason",)),
        "cut_off": _share(trace.cut_off, "Cut off", reads=("finish_reason",), direction=-1),
    },
    "Do the texts differ from each other?": {
        **{
            f"self_bleu{n}": _fraction(partial(self_bleu.self_bleu, order=n), f"Self-BLEU{n}", direction=-1)
            for n in range(1, 6)
        },
        **{
            f"{count.__name__}_{n}": _fraction(
                partial(count, order=n), f"{count.__name__.capitalize()}-{n}", direction=1, pools_samples=True
            )
            for count in (distinct.distinct, distinct.singleton)
            for n in range(1, 5)
        },
        "zipf": Metric(zipf.zipf, "Zipf", bounds=_POSITIVE, direction=-1, pools_samples=True),
        "sample_self_bleu4": _fraction(self_bleu.sample_self_bleu4, "Sample Self-BLEU4", direction=-1, samples=2),
        "unique_samples": _percent(distinct.unique_samples, "Unique samples", direction=1, samples=2),
        "semantic_diversity": learned.SemanticDiversity,
        "semantic_entropy": learned.SemanticEntropy,
    },
    "Does it read like human text?": {
        "perplexity": Metric(
            likelihood.perplexity,
            "Perplexity",
            bounds=(1.0, math.inf),
            is_exponential=True,
            direction=-1,
            **_under_a_model("logprobs"),
        ),
        "coherence": Metric(
            likelihood.coherence, "Coherence", bounds=(-math.inf, 0.0), direction=1, **_under_a_model("logprobs")
        ),
        "mauve": _fraction(mauve.mauve, "MAUVE", direction=1, ideal=1.0, **_under_a_model("features")),
        "classifier": learned.Classifier,
    },
    "Is the answer right?": {
        "accuracy": _success(accuracy.accuracy, "Accuracy"),
        "pass@1": _at("pass", 1),
        "maj@1": _at("maj", 1),
        "majority_vote": _success(partial(accuracy.majority_at, k=None), "Majority vote", needs_read_answers=True),
        "best@1": _at("best", 1),
        "confident_wrong": _share(
            accuracy.confident_wrong,
            "Confident, wrong",
            reads=(*_ANSWERS, "answer_prob"),
            may_read=("choices",),
            scored="answer_prob",
            direction=-1,
            ideal=0.0,
            needs_read_answers=True,
        ),
        "choice_accuracy": _success(forced.choice_accuracy, "Choice accuracy", reads=_CHOICES),
        "choice_accuracy_norm": _success(forced.choice_accuracy_norm, "Choice accuracy, norm.", reads=_CHOICES),
        "choice_mass": _success(forced.choice_mass, "Choice mass", reads=_CHOICES, is_share=False),
        "invented_names": _in_code(code.invented_names, "Invented names"),
        "unknown_packages": _in_code(code.unknown_packages, "Unknown packages"),
        "match_rate": _share(trace.match_rate, "Matched", reads=("matched",), direction=1),
    },
    "Is it close to a reference, or better?": {
        "bleu": _overlap(references.bleu, "BLEU"),
        "chrf": _overlap(references.chrf, "chrF"),
        "rouge1": _overlap(partial(references.rouge, kind="rouge1"), "ROUGE-1"),
        "rouge2": _overlap(partial(references.rouge, kind="rouge2"), "ROUGE-2"),
        "rouge_l": _overlap(partial(references.rouge, kind="rougeLsum"), "ROUGE-L"),
        "similarity": learned.Similarity,
        "bertscore": learned.Bertscore,
        "win_rate": _preferred(preference.win_rate, "Win rate"),
        "win_rate_lc": _preferred(preference.win_rate_lc, "Win rate, LC"),
    },
    "What did the decoder do, and at what cost?": {
        "entropy": Metric(trace.entropy, "Entropy", bounds=_POSITIVE, **_under_a_model("entropy")),
        "kept_size": Metric(
            trace.kept_size, "Kept tokens", 1, reads=("kept_size",), bounds=(1.0, math.inf), may_be_fixed=True
        ),
        "kept_mass": _percent(trace.kept_mass, "Kept mass", reads=("kept_mass",), may_be_fixed=True),
        "human_kept": _percent(forced.human_kept, "Human kept", decimals=2, reads=("human_is_kept",)),
        "acceptance_rate": _percent(trace.acceptance_rate, "Accepted", reads=("accepted",), direction=1),
        "cost": _spent(trace.cost, "Cost", reads=("cost",)),
        "reward_calls": _spent(trace.reward_calls, "Reward calls", reads=("reward_calls",), may_be_fixed=True),
    },
}
_OF_ONE_TEXT = re.compile(
    r"perplexity|coherence|repetition\w*|loop_(rate|share)|compression|rep_\d|diversity\w*|\w*length|eos_rate|cut_off"
    r"|entropy|kept_\w+|match_rate|accuracy|confident_wrong|invented_names|unknown_packages|bleu|chrf|rouge\w+"
)
BUILT_IN = {name: entry for group in BY_QUESTION.values() for name, entry in group.items()}
METRICS = {
    name: dataclasses.replace(entry, is_of_one_text=bool(_OF_ONE_TEXT.fullmatch(name)))
    for name, entry in BUILT_IN.items()
    if isinstance(entry, Metric)
}
"""Those without arguments."""


def samples_used(name: str) -> int | None:
    """The k of a metric that takes the best or the commonest of k samples."""
    match = _AT_K.fullmatch(name)
    return int(match[2]) if match else None


def find_metrics(expressions: Iterable[str], custom: Classes | None = None) -> dict[str, Metric]:
    """By their labels, among the built-in metrics and a user's `custom` ones."""
    found = {label: metric for expression in expressions for label, metric in _expanded(expression, custom or {})}
    headings = [metric.heading for metric in found.values()]
    return {
        label: dataclasses.replace(metric, heading=label) if headings.count(metric.heading) > 1 else metric
        for label, metric in found.items()
    }


def find_metric(expression: str, custom: Classes | None = None) -> tuple[str, Metric]:
    """Its label, and the metric."""
    if len(found := find_metrics([expression], custom)) > 1:
        raise AnalysisError(f"{expression} is a grid of {len(found)} metrics, and this takes one")
    return found.popitem()


def find_reward(expression: str, custom: Classes | None = None) -> Metric:
    if not (metric := find_metric(expression, custom)[1]).is_of_one_text:
        fitting = ", ".join(name for name, known in METRICS.items() if known.is_of_one_text)
        raise AnalysisError(
            f"a reward is a metric of one text, and {expression} is not. Take a TextMetric, or one of {fitting}, "
            "similarity, bertscore, classifier"
        )
    return metric


def find_utility(expression: str, custom: Classes | None = None) -> Metric:
    """A user's metric does not say what it reads, so it is taken to read the reference."""
    try:
        metric = find_metric(expression, custom)[1]
    except AnalysisError as error:
        raise AnalysisError(
            f"mbr: unknown utility {expression!r}. It is no Utility, and as a metric: {error}"
        ) from None
    if not (metric.is_of_one_text and (metric.plugin or "reference" in (*metric.reads, *metric.may_read))):
        raise AnalysisError(f"mbr: a utility sets one text against a reference, and {expression} does not")
    return metric


def _expanded(expression: str, custom: Classes) -> list[tuple[str, Metric]]:
    name, known = name_in(expression), BUILT_IN | METRICS | dict(custom)
    if name not in known and (match := _AT_K.fullmatch(name)):
        known[name] = _at(match[1], int(match[2]))
    if name not in known:
        raise AnalysisError(unknown("metric", name, known))
    if not isinstance(entry := known[name], Metric):
        return [(label, instance.describe(label)) for label, instance in instances(expression, entry)]
    if "".join(expression.split()) not in (name, f"{name}()"):
        raise AnalysisError(f"the metric {name} takes no arguments")
    return [(name, entry)]


def refuse_unreadable(metrics: Mapping[str, Metric], grading: Grading) -> None:
    for name, metric in metrics.items():
        if metric.needs_read_answers and not grading.reads_answers:
            raise AnalysisError(
                f"{name} needs the answer that a text gives, and the grader {grading.grader} reads none"
            )
