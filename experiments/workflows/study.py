"""Prepares a study from its config. Nothing is written, and no weights are loaded."""

import dataclasses
import datetime

from analysis.metrics.catalogue import METRICS
from decoding.search.method import method_of
from experiments.data.sources import read_records
from experiments.measuring.evaluator import Evaluator
from experiments.models.loader import ModelLoader
from experiments.models.model_set import ModelSet
from experiments.planning.capacity import Peak
from experiments.planning.planner import Planner, Work
from experiments.prompts.arm import Arm
from experiments.prompts.builder import PromptBuilder
from experiments.settings.config import Config
from lm import Checkpoint


@dataclasses.dataclass(frozen=True)
class Study:
    planners: list[Planner]
    """One for each arm."""
    evaluator: Evaluator

    @classmethod
    def prepare(cls, config: Config, now: datetime.datetime) -> "Study":
        """`now` is the time that a chat template sees."""
        loader = ModelLoader(config.dtype, config.weight_shards)
        arms = prepare_arms(config, loader, now)
        return cls([Planner(arm) for arm in arms], _evaluator(config, loader, arms))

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


def prepare_arms(config: Config, loader: ModelLoader, now: datetime.datetime) -> list[Arm]:
    """Open every model, read the records, and make each model's prompts in every variant."""
    cells, settings = config.cells, config.generation
    model_sets = [ModelSet(Checkpoint(name, config.revision), cells, settings, loader) for name in config.model]
    records = read_records(config.source)
    return PromptBuilder(config.data, config.answer_field, config.task, now).arms(model_sets, config.variants, records)


def _evaluator(config: Config, loader: ModelLoader, arms: list[Arm]) -> Evaluator:
    """Open the metrics' models, and check that they can read the longest texts."""
    metrics = config.chosen_metrics
    if any(method_of(cell).reach > 1 for cell in config.cells):  # speculative sampling
        metrics["acceptance_rate"] = METRICS["acceptance_rate"]
    evaluator = Evaluator(metrics, config.task, config.scorer, config.feature_model, loader)
    for arm in arms:
        longest = arm.longest_prompt
        evaluator.check_fit(arm.checkpoint, longest.tokens, config.max_new_tokens, f"prompt {longest.prompt_id}")
    return evaluator
