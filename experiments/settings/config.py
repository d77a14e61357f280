"""The schema of an experiment's config."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

import decoding
from analysis.metrics.base.answers import Task
from analysis.metrics.base.metric import Metric
from analysis.metrics.catalogue import find_metric, samples_needed
from decoding.strategies.strategy import MAX_CELLS
from experiments.data.sources import Source, anchor_source
from experiments.settings.config_files import BUNDLED, Anchor, Section, locate, read_config
from experiments.settings.generation import CallSettings, CountOrAuto, DType, Names, count_or
from experiments.settings.plugins import Plugins, load_plugins
from experiments.settings.published import Published
from experiments.settings.variants import Choices, Variant, expand

DEFAULT_METRICS = ["perplexity", "self_bleu4", "zipf", "repetition"]
_MOST_ROWS_A_PROMPT = 1_000_000
_QUOTED = re.compile(r"""(["'])([^"']*)\1""")


def _texts(value: Any) -> Any:
    entries = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else [value]
    if value is not None and not all(isinstance(entry, str) for entry in entries):
        raise ValueError("must be a text, a list of texts, or texts by name. Put quotes around each text")
    return value


class Data(Source):
    """Where the documents come from, and how they are cut into prompts."""

    prompt_tokens: Annotated[int | Literal["first_paragraph"], count_or("first_paragraph", 0)] | None = None
    limit: int | None = Field(None, ge=1)
    answer: str | None = Field(None, min_length=1)


class MetricSettings(Section):
    """The keys that say how text is measured, wherever it was made."""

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

    def reads(self, *columns: str) -> bool:
        """Whether a chosen metric needs one of these columns."""
        return any(column in metric.reads for metric in self.chosen_metrics.values() for column in columns)

    @model_validator(mode="after")
    def _metrics_can_be_measured(self) -> Self:
        self.chosen_metrics, self.task  # noqa: B018 (raises if a name or the pattern is faulty)
        return self


class Config(MetricSettings, CallSettings):
    """An experiment. `docs/config.md` describes each key."""

    model: Names = Field(min_length=1)
    revision: str | None = Field(None, min_length=1)
    data: Data
    template: Annotated[Choices, BeforeValidator(_texts)] = None
    prefill: Annotated[Choices, BeforeValidator(_texts)] = None
    strategies: Names = Field(min_length=1)
    published: Published | None = None

    @property
    def cells(self) -> decoding.Grid:
        """The distinct strategies, with every grid expanded."""
        return decoding.parse(self.strategies, self.loaded_plugins.rules)

    @property
    def variants(self) -> list[Variant]:
        """Every pairing of a template and a prefill."""
        return expand(self.template, self.prefill)

    @property
    def answer_field(self) -> str | None:
        return self.data.answer or ("answer" if self.reads("answer") else None)

    @model_validator(mode="before")
    @classmethod
    def _answers_are_judged(cls, values: Any) -> Any:
        answered = isinstance(values, dict) and isinstance(data := values.get("data"), dict) and data.get("answer")
        return {"metrics": [*DEFAULT_METRICS, "accuracy"], **values} if answered else values

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.revision and len(self.model) > 1:
            raise ValueError("revision pins one model. In a list, write each as owner/name@revision")
        cells = len(self.cells) * len(self.variants) * len(self.model)
        if cells > MAX_CELLS:
            raise ValueError(f"models, variants and strategies give {cells:,} cells, and the limit is {MAX_CELLS:,}")
        if (rows := cells * self.samples) > _MOST_ROWS_A_PROMPT:
            raise ValueError(f"cells times samples is {rows:,}, and the limit is {_MOST_ROWS_A_PROMPT:,}")
        wrapped = any(variant.template or variant.prefill for variant in self.variants)
        if self.data.prompt_tokens == 0 and (self.chat or wrapped):
            raise ValueError("data.prompt_tokens: 0 leaves no text for chat, a template or a prefill")
        for variant in self.variants if self.data.prompt_tokens else ():
            if variant.template and self.data.field not in variant.template.fields:
                raise ValueError(f"data.prompt_tokens cuts the field {self.data.field!r}, which a template lacks")
        for name in self.metrics:
            if samples_needed(name) > self.samples:
                raise ValueError(f"{name} needs samples: {samples_needed(name)} or more, not {self.samples}")
        if self.reads("features") and self.data.prompt_tokens is None:
            raise ValueError("mauve needs human continuations, so set data.prompt_tokens")
        if self.published:
            self.published.describe(self.model_dump(), self.loaded_plugins, [])  # raises if a key is faulty
        return self

    @field_validator("template")
    @classmethod
    def _has_fields(cls, template: Choices) -> Choices:
        expand(template, None)
        return template


def load_config(config: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read a config file or a bundled config's name, with `KEY=VALUE` overrides as `--set` takes them."""
    paths = MODEL_PATHS | {"data.source": anchor_source, "strategies": _anchor_helpers}
    return read_config(Config, locate(config, BUNDLED), overrides, paths)


def anchor_file(name: str, folder: Path) -> str:
    return str((folder / Path(name).expanduser()).absolute())


def anchor_model(name: str, folder: Path) -> str:
    """A model that exists in `folder` as an absolute path; anything else is left to the Hub."""
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if name and (path.exists() or name.startswith((".", "~"))) else name


MODEL_PATHS: dict[str, Anchor] = {
    **dict.fromkeys(["model", "scorer", "feature_model"], anchor_model),
    "plugins": anchor_file,
}
"""The keys that may hold paths in any config that measures text."""


def _anchor_helpers(expression: str, folder: Path) -> str:
    """Make the path of an amateur or draft model absolute. Those methods come last, and take no other text."""

    def anchor(quoted: re.Match[str]) -> str:
        return quoted[0] if (path := anchor_model(quoted[2], folder)) == quoted[2] else repr(path)

    return re.sub(
        r"\b(speculative|contrastive_decoding)\s*\(.*",
        lambda call: _QUOTED.sub(anchor, call[0]),
        expression,
        flags=re.S,
    )
