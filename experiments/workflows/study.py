"""Prepares a study from its config. Nothing is written, and no weights are loaded."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping
from typing import Any

from analysis.metrics.catalogue import METRICS
from analysis.runs.schema import Manifest
from decoding import Grid
from decoding.search.method import method_of
from experiments.data.sources import read_records
from experiments.measuring.evaluator import Evaluator
from experiments.models.loader import ModelLoader
from experiments.models.model_set import ModelSet
from experiments.models.names import ModelNames
from experiments.planning.capacity import Peak
from experiments.planning.memory import Footprint
from experiments.planning.planner import Planner, Work
from experiments.prompts.arm import Arm
from experiments.prompts.builder import PromptBuilder
from experiments.settings.config import Config
from experiments.storage.manifest import started


@dataclasses.dataclass(frozen=True)
class Study:
    planners: list[Planner]
    """One for each arm."""
    evaluator: Evaluator
    started: datetime.datetime
    rule_versions: Mapping[str, Any]

    @classmethod
    def prepare(cls, config: Config, previous: Manifest | None) -> "Study":
        """`previous` is the run folder's manifest, if it has one."""
        loader, now = ModelLoader(config.dtype, config.weight_shards), started(previous)
        names = model_names(config, previous)
        rule_versions = config.loaded_plugins.rule_versions()
        arms = prepare_arms(config, loader, now, names)
        footprint_of = functools.cache(Footprint.of)
        planners = [Planner(arm, footprint_of) for arm in arms]
        return cls(planners, _evaluator(config, loader, names, arms), now, rule_versions)

    @property
    def arms(self) -> list[Arm]:
        return [planner.arm for planner in self.planners]

    def peaks(self, planner: Planner, work: Work) -> list[Peak]:
        """The memory of doing `work`, and of measuring what comes of it."""
        if not work.batches:
            return []
        arm = planner.arm
        lengths = len(arm.longest_prompt.tokens), arm.models.settings.max_new_tokens
        return planner.peaks(work) + self.evaluator.peaks(arm.checkpoint, *lengths)


def model_names(config: Config, previous: Manifest | None) -> ModelNames:
    helpers = [method_of(cell).helper for cell in config.cells]
    sources = filter(None, [*config.model, *helpers, *config.measuring_models])
    return ModelNames(sources, previous["local_models"] if previous else {})


def prepare_arms(
    config: Config, loader: ModelLoader, now: datetime.datetime, names: ModelNames | None = None
) -> list[Arm]:
    """Open every model, read the records, and make each model's prompts in every variant."""
    names = names or model_names(config, None)
    cells, settings = Grid(map(names.in_label, config.cells)), config.generation
    checkpoints = [names.open(source, config.revision) for source in config.model]
    model_sets = [ModelSet(checkpoint, cells, settings, loader, names.open) for checkpoint in checkpoints]
    records = read_records(config.source)
    builder = PromptBuilder(config.data, config.answer_field, config.task, now, config.has_custom_metric)
    return builder.arms(model_sets, config.variants, records)


def _evaluator(config: Config, loader: ModelLoader, names: ModelNames, arms: list[Arm]) -> Evaluator:
    """Open the metrics' models, and check that they can read the longest texts."""
    metrics = config.chosen_metrics
    if any(method_of(cell).reach > 1 for cell in config.cells):  # speculative sampling
        metrics["acceptance_rate"] = METRICS["acceptance_rate"]
    evaluator = Evaluator(metrics, config.task, config.scorer, config.feature_model, loader, names.open)
    for arm in arms:
        longest = arm.longest_prompt
        evaluator.check_fit(arm.checkpoint, longest.tokens, config.max_new_tokens, f"prompt {longest.prompt_id}")
    return evaluator
