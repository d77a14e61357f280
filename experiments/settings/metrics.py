"""The keys that say how text is measured, wherever it was made."""

import functools
import os
import shlex
from typing import Annotated, Any, Self

from pydantic import Field, FieldSerializationInfo, PlainValidator, field_serializer, model_validator

from analysis.answers.grader import Grader
from analysis.answers.grading import BUILT_IN, Grading
from analysis.code.sandbox import TIME_LIMIT, Sandbox
from analysis.errors import unknown
from analysis.metrics.base.custom import CustomMetric
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.notation import name_in
from analysis.metrics.catalogue import FORCED, find_metrics, find_reward, refuse_unreadable
from analysis.metrics.references import bleu_scorer
from experiments.settings.plugins import Plugins, load_plugins
from experiments.settings.section import CountOrAuto, DType, Names, Section
from experiments.settings.server import Server
from experiments.settings.variants import Template

DEFAULT_METRICS = ["perplexity", "self_bleu4", "zipf", "repetition"]
_TAKE_CLASSES: dict[str, Any] = {"metrics": CustomMetric, "reward": CustomMetric, "grader": Grader}
_COLUMNS_OF_KEY = {
    "scorer": ("logprobs", "features"),
    "feature_model": ("features",),
    "answer_pattern": ("answer",),
    "grader": ("answer",),
    "judge": ("preference",),
}


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def metrics_for_keys(judge: Any, grader: Any) -> list[str]:
    """The default metrics where a judge or the grader decides them, whatever the data."""
    return ["win_rate", "win_rate_lc", "length"] if judge else ["pass@1", "length"] if grader == "code" else []


def _files_and_classes(value: Any) -> list[str | type]:
    entries = [os.fspath(entry) if isinstance(entry, os.PathLike) else entry for entry in as_list(value)]
    if not all(entry and isinstance(entry, str | type) for entry in entries):
        raise ValueError("must be the name of a file, or a list of them. From Python, classes may be among them")
    return list(dict.fromkeys(entries))


class MetricSettings(Section):
    dtype: DType = "auto"
    weight_shards: CountOrAuto = "auto"
    plugins: Annotated[list[str | type], PlainValidator(_files_and_classes)] = Field(default_factory=list)
    metrics: Names = Field(DEFAULT_METRICS, min_length=1)
    reward: str | None = Field(None, min_length=1)
    scorer: Names = Field(default_factory=list)
    feature_model: str | None = Field(None, min_length=1)
    answer_pattern: str | None = Field(None, min_length=1)
    confidence: float = Field(0.9, gt=0, le=1)
    grader: str | None = Field(None, min_length=1)
    tests: str | None = Field(None, min_length=1)
    time_limit: float = Field(TIME_LIMIT, gt=0, le=3600)
    python: str | None = Field(None, min_length=1)
    sandbox: str | None = Field(None, min_length=1)
    bleu_tokenizer: str = "13a"
    judge: Server | None = None

    @functools.cached_property
    def loaded_plugins(self) -> Plugins:
        """Read once, so that the code that runs is the code that is fingerprinted."""
        return load_plugins(self.plugins)

    @functools.cached_property
    def chosen_metrics(self) -> dict[str, Metric]:
        """By their labels."""
        return find_metrics(self.metrics, self.loaded_plugins.metrics)

    @functools.cached_property
    def reward_metric(self) -> Metric | None:
        return find_reward(self.reward, self.loaded_plugins.metrics) if self.reward else None

    @property
    def used_metrics(self) -> list[Metric]:
        """Those of the table, and those that searches ask."""
        return [*self.chosen_metrics.values(), *filter(None, [self.reward_metric])]

    @property
    def grading(self) -> Grading:
        """As far as the config says. The right answers decide the rest."""
        custom = self.loaded_plugins.graders.get(self.grader or "")
        sandbox = Sandbox(self.sandbox, self.python, self.time_limit)
        return Grading(self.answer_pattern, self.confidence, self.grader, None, custom, sandbox)

    @property
    def runs_tests(self) -> bool:
        return self.grader == "code" and not self.grading.custom and self.reads("answer")

    @property
    def needs_a_sandbox(self) -> bool:
        return self.runs_tests or any(metric.looks_at_code for metric in self.used_metrics)

    @property
    def needs_answers(self) -> bool:
        """Whether each record must have the field of its right answer."""
        return self.reads("answer") and self.grading.reads_answers

    @property
    def needs_text(self) -> bool:
        """False if every metric forces given tokens through the rules."""
        return not all(set(metric.reads) & set(FORCED) for metric in self.chosen_metrics.values())

    @property
    def unused_keys(self) -> list[str]:
        """Those that no chosen metric uses. They are allowed, since one config often runs with several lists."""
        is_used = {key: self.reads(*columns) for key, columns in _COLUMNS_OF_KEY.items()}
        is_used |= {"tests": self.runs_tests, "python": self.needs_a_sandbox, "sandbox": self.needs_a_sandbox}
        return [key for key in is_used if getattr(self, key) and not is_used[key]]

    @property
    def measuring_models(self) -> list[str]:
        """The scorers and the feature model, if a chosen metric uses any model."""
        return [*self.scorer, *filter(None, [self.feature_model])] if self.reads("logprobs", "features") else []

    @property
    def has_custom_metric(self) -> bool:
        """Or a user's grader. Either may read any field of a record."""
        return any(metric.plugin for metric in self.used_metrics) or bool(self.grading.custom)

    def reads(self, *columns: str) -> bool:
        """Whether a chosen metric or the reward needs one of these columns."""
        return any(column in metric.reads for metric in self.used_metrics for column in columns)

    def with_metrics(self, metrics: list[str]) -> Self:
        changed = self.model_copy(update={"metrics": metrics})
        vars(changed).pop("chosen_metrics", None)
        return changed

    def may_read(self, column: str) -> bool:
        return any(column in metric.may_read for metric in self.used_metrics)

    @field_serializer("plugins")
    def _write_plugins(self, plugins: list[str | type], info: FieldSerializationInfo) -> list[Any]:
        """A config's file cannot hold a class."""
        return [entry for entry in plugins if isinstance(entry, str) or info.mode == "python"]

    @model_validator(mode="before")
    @classmethod
    def _metric_classes_are_plugins(cls, values: Any) -> Any:
        given = {key: as_list(values.get(key)) for key in _TAKE_CLASSES} if isinstance(values, dict) else {}
        for key, entries in given.items():
            if classes := [
                entry for entry in entries if isinstance(entry, type) and issubclass(entry, _TAKE_CLASSES[key])
            ]:
                called = {name_in(entry) for entry in entries if isinstance(entry, str)}
                names = [x.name if x in classes else x for x in entries if x not in classes or x.name not in called]
                plugins = [*as_list(values.get("plugins", [])), *classes]
                values = values | {key: names if key == "metrics" else names[0], "plugins": plugins}
        return values

    @model_validator(mode="after")
    def _metrics_can_be_measured(self) -> Self:
        """Each call raises an error that names the fault."""
        if self.grader and self.grader not in (graders := [*BUILT_IN, *self.loaded_plugins.graders]):
            raise ValueError(unknown("grader", self.grader, graders))
        rewards = {str(self.reward): self.reward_metric} if self.reward_metric else {}
        refuse_unreadable(self.chosen_metrics | rewards, self.grading)
        if self.reads("preference") and not self.judge:
            raise ValueError(
                "a win rate needs a judge, such as {server: http://127.0.0.1:8000/v1, kind: vllm, name: M}"
            )
        if self.tests and self.grader != "code":
            raise ValueError("tests are run by the grader code, so set grader to that")
        Template(self.tests or "", needs_a_slot=False)
        if self.sandbox and not shlex.split(self.sandbox):
            raise ValueError("sandbox must be a container's command")
        if self.bleu_tokenizer != "13a":  # which needs no check, and no import
            bleu_scorer(self.bleu_tokenizer)
        if self.reads("choice_logprobs") and self.grader not in (None, "choice"):
            raise ValueError(f"choices by likelihood need the grader choice, not {self.grader}")
        return self
