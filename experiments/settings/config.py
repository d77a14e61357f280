"""The schema of an experiment's config."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

import decoding
from analysis.metrics.catalogue import samples_needed
from decoding.catalogue import BUILTIN
from decoding.strategies.strategy import MAX_CELLS
from experiments.settings.config_files import BUNDLED, locate, read_config
from experiments.settings.generation import GenerationSettings
from experiments.settings.metrics import DEFAULT_METRICS, MetricSettings, as_list
from experiments.settings.paths import MODEL_PATHS, anchor_helpers, anchor_source
from experiments.settings.published import Published
from experiments.settings.section import Names
from experiments.settings.source import Data, Source
from experiments.settings.variants import Choices, Variant, expand

_MOST_ROWS_A_PROMPT = 1_000_000


def _texts(value: Any) -> Any:
    entries = value if isinstance(value, list) else [value]
    if isinstance(value, dict):
        entries = [*value, *value.values()]
    if value is not None and not all(isinstance(entry, str) for entry in entries):
        raise ValueError("must be a text, a list of texts, or texts by name. Put quotes around each text")
    return value


class Config(MetricSettings, GenerationSettings):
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
    def generation(self) -> GenerationSettings:
        return GenerationSettings(**self.model_dump(include=set(GenerationSettings.model_fields)))

    @property
    def source(self) -> Source:
        """What to read. A table's header is recognised by its `field`, so that is a column which the prompts need."""
        template = self.variants[0].template
        if template and not self.data.prompt_tokens:
            return self.data.model_copy(update={"field": template.fields[0]})
        return self.data

    @property
    def answer_field(self) -> str | None:
        return self.data.answer or ("answer" if self.reads("answer") else None)

    @model_validator(mode="before")
    @classmethod
    def _answers_are_judged(cls, values: Any) -> Any:
        answered = isinstance(values, dict) and isinstance(data := values.get("data"), dict) and data.get("answer")
        return {"metrics": [*DEFAULT_METRICS, "accuracy"], **values} if answered else values

    @model_validator(mode="before")
    @classmethod
    def _grids_are_written_out(cls, values: Any) -> Any:
        """A grid that was built in Python becomes its labels, and its own rules become plug-ins."""
        given = as_list(values.get("strategies")) if isinstance(values, dict) else []
        if not any(isinstance(entry, decoding.Grid | decoding.Strategy) for entry in given):
            return values
        strategies, rules = [], []
        for entry in given:
            if not isinstance(entry, decoding.Grid | decoding.Strategy):
                strategies.append(entry)
                continue
            for cell in decoding.parse(entry):
                strategies.append(cell.label)
                rules += [type(rule) for rule in cell.rules if BUILTIN.get(rule.name) is not type(rule)]
        return values | {"strategies": strategies, "plugins": [*as_list(values.get("plugins", [])), *rules]}

    @model_validator(mode="after")
    def _grid_is_within_limits(self) -> Self:
        if self.revision and len(self.model) > 1:
            raise ValueError("revision pins one model. In a list, write each as owner/name@revision")
        cells = len(self.cells) * len(self.variants) * len(self.model)
        if cells > MAX_CELLS:
            raise ValueError(f"models, variants and strategies give {cells:,} cells, and the limit is {MAX_CELLS:,}")
        if (rows := cells * self.samples) > _MOST_ROWS_A_PROMPT:
            raise ValueError(f"cells times samples is {rows:,}, and the limit is {_MOST_ROWS_A_PROMPT:,}")
        return self

    @model_validator(mode="after")
    def _cut_suits_the_variants(self) -> Self:
        wrapped = any(variant.template or variant.prefill for variant in self.variants)
        if self.data.prompt_tokens == 0 and (self.chat or wrapped):
            raise ValueError("data.prompt_tokens: 0 leaves no text for chat, a template or a prefill")
        templates = [variant.template for variant in self.variants if variant.template]
        if self.data.prompt_tokens and any(self.data.field not in template.fields for template in templates):
            raise ValueError(f"data.prompt_tokens cuts the field {self.data.field!r}, which a template lacks")
        return self

    @model_validator(mode="after")
    def _metrics_have_what_they_need(self) -> Self:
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
    paths = MODEL_PATHS | {"data.source": anchor_source, "strategies": anchor_helpers}
    return read_config(Config, locate(config, BUNDLED), overrides, paths)
