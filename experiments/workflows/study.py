"""Prepares a study from its config. Nothing is written, and no weights are loaded."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from analysis.answers.grading import Grading
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.texts import Texts
from analysis.metrics.catalogue import METRICS
from analysis.runs.schema import Manifest
from decoding import Grid
from decoding.methods.of_cells import helpers_of, method_of
from decoding.rules.constraints import matches
from decoding.search.interface import searches_among
from experiments.data.selection import numbered_records
from experiments.data.sources import read_records
from experiments.data.truth import answers_among, settled
from experiments.measuring.evaluator import Evaluator
from experiments.measuring.judge import judge_of
from experiments.measuring.score_files import Telling
from experiments.models.loader import ModelLoader
from experiments.models.model_set import ModelSet
from experiments.models.names import ModelNames, with_short_schema_names
from experiments.models.served import ServedModel
from experiments.planning.capacity import Peak
from experiments.planning.planner import Work
from experiments.progress import stderr
from experiments.prompts.arm import Arm
from experiments.prompts.builder import PromptBuilder
from experiments.prompts.wording import Examples
from experiments.settings.config import Config
from experiments.storage.manifest import started
from experiments.workflows.task import measuring_of

Picks = Sequence[Sequence[int]]
"""For each of a config's models, the places of the cells that it runs."""


@dataclasses.dataclass(frozen=True)
class Study:
    arms: list[Arm]
    generating: list[Arm]
    """All arms, or none if the metrics need no generated text."""
    evaluator: Evaluator
    loader: ModelLoader
    started: datetime.datetime
    rule_versions: Mapping[str, Any]
    judged_by: Mapping[str, Any]
    """What identifies the `reward`, the `utilities` and the `grader` that searches are given."""

    @classmethod
    def prepare(
        cls,
        config: Config,
        previous: Manifest | None,
        names: ModelNames | None = None,
        loader: ModelLoader | None = None,
        task: str = "",
        picks: Picks | None = None,
    ) -> "Study":
        """`previous` is the run folder's manifest, if it has one. Tasks share their `names` and their `loader`."""
        loader = (loader or ModelLoader("auto")).beside(config.dtype, config.weight_shards)
        now, names = started(previous), names or model_names([config], [previous])
        rule_versions = config.loaded_plugins.rule_versions()
        arms = prepare_arms(config, loader, now, names, task, picks)
        evaluator = _evaluator(config, loader, names, arms)
        blank = Texts(pd.DataFrame(), None, evaluator.grading, config.bleu_tokenizer, store=Telling(stderr()))
        judging = config.names_answers, config.reward_metric, config.utilities, blank
        arms = [dataclasses.replace(arm, judge=judge_of(arm, *judging)) for arm in arms]
        judged_by = _judged_by(config, evaluator.grading) if searches_among(config.cells) else {}
        return cls(arms, arms if config.needs_text else [], evaluator, loader, now, rule_versions, judged_by)

    def measuring_peaks(self, arm: Arm) -> list[Peak]:
        return self.evaluator.peaks(arm.checkpoint, len(arm.longest_prompt.tokens), arm.models.settings.max_new_tokens)

    def peaks(self, work: Work) -> list[Peak]:
        """The memory of doing `work`, and of measuring what comes of it."""
        return work.peaks() + self.measuring_peaks(work.arm) if work.size else []


def model_names(configs: Sequence[Config], previous: Sequence[Manifest | None]) -> ModelNames:
    sources: list[str | None] = []
    for config in configs:
        sources += [
            *(model for model in config.model if isinstance(model, str)),
            *(name for cell in config.cells for name in helpers_of(cell)),
            *config.measuring_models,
        ]
    known = {name: model for manifest in filter(None, previous) for name, model in manifest["local_models"].items()}
    return ModelNames(filter(None, sources), known)


def prepare_arms(
    config: Config,
    loader: ModelLoader,
    now: datetime.datetime,
    names: ModelNames | None = None,
    task: str = "",
    picks: Picks | None = None,
) -> list[Arm]:
    """Open every model, read the records, and make each model's prompts in every variant."""
    names = names or model_names([config], [])
    named, settings = list(map(names.in_label, with_short_schema_names(config.cells))), config.generation
    grids = [Grid(named[place] for place in own) for own in picks] if picks else [Grid(named)] * len(config.model)
    model_sets = [
        ModelSet(names.open(model, config.revision), cells, settings, loader, names.open)
        if isinstance(model, str)
        else ServedModel(model, cells, settings)
        for model, cells in zip(config.model, grids, strict=True)
    ]
    builder = PromptBuilder(
        config.data,
        now,
        config.truth_fields,
        Examples.read(config.few_shot, config.source.field, config.truth_fields),
        keep_records=config.has_custom_metric,
        forces_choices=config.reads("choice_logprobs"),
        only_choices=not (config.needs_text or config.reads("human_is_kept")),
        task=task,
        is_code=config.needs_a_sandbox,
    )
    return builder.arms(model_sets, config.variants, numbered_records(config.source))


def _evaluator(config: Config, loader: ModelLoader, names: ModelNames, arms: list[Arm]) -> Evaluator:
    """Open the metrics' models, and check that they can read the longest texts."""
    metrics = dict(config.chosen_metrics)
    if config.needs_text and any(method_of(cell).reach > 1 for cell in config.cells):  # speculative sampling
        metrics.setdefault("acceptance_rate", METRICS["acceptance_rate"])
    if config.needs_text and any(matches(cell.rules, "") is not None for cell in config.cells):
        metrics.setdefault("match_rate", METRICS["match_rate"])
    if "cost" in metrics and config.reward and searches_among(config.cells):
        metrics.setdefault("reward_calls", METRICS["reward_calls"])
    grading = config.grading
    if not grading.custom and (
        config.reads("answer") or (config.data.answer and config.may_read_answers and grading.reads_answers)
    ):
        is_a_part = config.data.limit or config.data.offset
        everyone = answers_among(read_records(config.source), config.truth_fields) if is_a_part else ()
        grading = settled(grading, (truth for arm in arms for truth in arm.truths.values()), everyone)
    asked = measuring_of(config, grading)._replace(metrics=metrics, utilities=list(config.utilities.values()))
    evaluator = Evaluator(asked, loader, names.open)
    for arm in arms:
        if isinstance(arm.models, ServedModel):
            arm.models.refuse(evaluator.metrics_lacking(arm.models.columns_given))
        longest = arm.longest_prompt
        evaluator.check_fit(arm.checkpoint, longest.tokens, config.max_new_tokens, f"prompt {longest.prompt_id}")
    return evaluator


def _judged_by(config: Config, grading: Grading) -> dict[str, Any]:
    version_of = config.loaded_plugins.version_of

    def source(metric: Metric) -> str | None:
        return metric.scorer.identity if metric.scorer else version_of(metric.plugin) if metric.plugin else None

    grader: list[Any] = [grading.grader, grading.pattern]
    grader += [version_of(type(grading.custom))] if grading.custom else []
    grader += [config.time_limit] if config.runs_tests else []
    found = {"grader": grader, "utilities": {name: source(metric) for name, metric in config.utilities.items()}}
    if not (metric := config.reward_metric):
        return found
    reward: dict[str, Any] = {"name": config.reward, "source": source(metric)}
    settings = {"answer": grader, "answer_prob": grading.confidence, "reference": config.bleu_tokenizer}
    reward["settings"] = [value for column, value in settings.items() if column in metric.reads]
    reward["sees_truth"] = not metric.reads or bool(settings.keys() & {*metric.reads, *metric.may_read})
    return found | {"reward": reward}
