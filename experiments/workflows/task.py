"""One task's way through a run, wherever its rows come from. A config without tasks is one such task."""

import abc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pandas as pd
from rich.console import Console

from analysis.answers.grading import Grading
from analysis.runs.schema import Manifest, Tuning
from experiments.measuring.evaluator import Evaluator, Measuring, TextGroup
from experiments.planning.shards import Shard
from experiments.settings.config_files import to_yaml
from experiments.settings.metrics import MetricSettings
from experiments.storage import manifest
from experiments.storage.writer import RunWriter
from lm.lexicon import Lexicon


class RowJob(NamedTuple):
    """Work that stores rows which the folder lacks."""

    author: Lexicon
    new_texts: int
    do: Callable[[], None]


class Choice(NamedTuple):
    """What tuning has settled for a task."""

    config: MetricSettings
    """As the user gave it. The task's own has the chosen strategies and the reported prompts."""
    record: Tuning
    table: pd.DataFrame


class Task(abc.ABC):
    """A subclass is a source of rows. Making one writes nothing, and fetches no weights."""

    name: str
    config: MetricSettings
    folder: RunWriter
    evaluator: Evaluator
    groups: list[TextGroup]
    manifest: Manifest
    choice: Choice | None = None

    @abc.abstractmethod
    def announce(self, console: Console) -> None:
        """Say what was read, and refuse what would not fit the memory."""

    @abc.abstractmethod
    def describe_rows(self, *, weights: bool) -> Manifest:
        """The keys of the manifest that decide the rows. Without `weights` none are fetched or fingerprinted."""

    @abc.abstractmethod
    def refuse_conflicts(self) -> None:
        """Raise if the folder has rows that this config would not give."""

    @abc.abstractmethod
    def begin(self, shard: Shard, console: Console) -> list[RowJob]:
        """`claim` the folder, and return this shard's part of the work."""

    def rows_left(self) -> int:
        """Of all shards together, as the folder is now."""
        return 0

    def rows_are_stored(self) -> None:  # noqa: B027
        """Called once none is left."""

    def add_notes(self, estimates: pd.DataFrame) -> None:  # noqa: B027
        """What only the source can know of the values."""

    def tell_of_measuring(self, console: Console) -> None:
        for sentence in self.config.loaded_plugins.replacements():
            console.print(sentence)
        for key in self.config.unused_keys:
            console.print(f"{key} has no effect, since none of the metrics uses it.")
        if (grader := self.evaluator.grading.grader) != self.config.grader:
            console.print(f"The grader is {grader}, which follows from the right answers.")

    def describe(self) -> None:
        """Make the manifest. All weights are fetched, so that a faulty model shows before long work."""
        config, grading = self.config, self.evaluator.grading
        self.manifest = self.describe_rows(weights=True)
        scorers = self.evaluator.checkpoints
        self.manifest["scorers"] = {own.name: manifest.identify(own, config.dtype, weights=True) for own in scorers}
        if learned := self.evaluator.learned:
            self.manifest["learned"] = {own.short_name: own.identity for own in learned}
        self.manifest["measuring"] = (
            config.model_dump(include={"metrics", "samples", "answer_pattern", "confidence", "bleu_tokenizer"})
            | {"grader": grading.grader, "choice_form": grading.choice_form}
            | ({"reward": config.reward} if config.reward else {})
            | ({"time_limit": config.time_limit} if config.runs_tests else {})
            | ({"judge": self.evaluator.judge.name} if self.evaluator.judge else {})
        )

    def claim(self, described: Manifest, cells: pd.DataFrame, prompts: Iterable[dict[str, Any]]) -> None:
        """Describe the task in its folder."""
        previous = self.folder.previous_manifest()
        described["local_models"] = manifest.local_models(previous, self.manifest)
        described["environments"] = manifest.environments(previous)
        if choice := self.choice:
            described["tuning"] = choice.record
            self.folder.begin(described, to_yaml(choice.config), cells, prompts, choice.table)
        else:
            self.folder.begin(described, to_yaml(self.config), cells, prompts)
        for author in dict.fromkeys(group.author for group in self.groups):
            self.folder.keep_tokenizer(author)

    def measure(self, console: Console) -> pd.DataFrame:
        """Store the metrics, and return the content of `metrics.csv`."""
        measurements = self.evaluator.measure(self.folder, self.groups, console)
        self.add_notes(measurements.estimates)
        self.folder.finish(measurements)
        return measurements.cells


def measuring_of(config: MetricSettings, grading: Grading) -> Measuring:
    return Measuring(
        config.chosen_metrics,
        config.reward_metric,
        grading,
        config.bleu_tokenizer,
        config.scorer,
        config.feature_model,
        config.judge,
        config.needs_a_sandbox,
        config.loaded_plugins.version_of,
    )
