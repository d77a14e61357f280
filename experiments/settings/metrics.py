"""The keys that say how text is measured, wherever it was made."""

import functools
from typing import Self

from pydantic import Field, model_validator

from analysis.metrics.base.answers import Task
from analysis.metrics.base.metric import Metric
from analysis.metrics.catalogue import find_metric
from experiments.settings.plugins import Plugins, load_plugins
from experiments.settings.section import CountOrAuto, DType, Names, Section

DEFAULT_METRICS = ["perplexity", "self_bleu4", "zipf", "repetition"]
_COLUMNS_OF_KEY = {"scorer": ("logprobs", "features"), "feature_model": ("features",), "answer_pattern": ("answer",)}


class MetricSettings(Section):
    dtype: DType = "auto"
    weight_shards: CountOrAuto = "auto"
    plugins: Names = Field(default_factory=list)
    metrics: Names = Field(DEFAULT_METRICS, min_length=1)
    scorer: Names = Field(default_factory=list)
    feature_model: str | None = Field(None, min_length=1)
    answer_pattern: str | None = Field(None, min_length=1)
    confidence: float = Field(0.9, gt=0, le=1)

    @functools.cached_property
    def loaded_plugins(self) -> Plugins:
        """Read once, so that the code that runs is the code that is fingerprinted."""
        return load_plugins(self.plugins)

    @property
    def chosen_metrics(self) -> dict[str, Metric]:
        return {name: find_metric(name, self.loaded_plugins.metrics) for name in self.metrics}

    @property
    def task(self) -> Task:
        return Task(self.answer_pattern, self.confidence)

    @property
    def unused_keys(self) -> list[str]:
        """Those that no chosen metric uses. They are allowed, since one config often runs with several lists."""
        return [key for key, columns in _COLUMNS_OF_KEY.items() if getattr(self, key) and not self.reads(*columns)]

    def reads(self, *columns: str) -> bool:
        """Whether a chosen metric needs one of these columns."""
        return any(column in metric.reads for metric in self.chosen_metrics.values() for column in columns)

    @model_validator(mode="after")
    def _metrics_can_be_measured(self) -> Self:
        """Both calls raise an error that names the fault."""
        for name in self.metrics:
            find_metric(name, self.loaded_plugins.metrics)
        Task(self.answer_pattern)
        return self
