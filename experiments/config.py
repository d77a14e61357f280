"""The schema of an experiment's config."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

import decoding
from analysis.metrics import find_metric
from experiments.config_files import BUNDLED, Section, locate, read_config
from experiments.sources import Source, anchor_source
from experiments.variants import Choices, Variant, expand


def _count_or(word: str, least: int) -> BeforeValidator:
    def check(value: Any) -> Any:
        if value != word and (type(value) is not int or value < least):
            raise ValueError(f"must be {word} or a whole number of at least {least}")
        return value

    return BeforeValidator(check)


def _texts(value: Any) -> Any:
    entries = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else [value]
    if value is not None and not all(isinstance(entry, str) for entry in entries):
        raise ValueError("must be a text, a list of texts, or texts by name. Put quotes around each text")
    return value


DType = Literal["auto", "float32", "bfloat16"]
Names = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
"""Distinct strings. A single one needs no list around it."""


class Data(Source):
    """Where the documents come from, and how they are cut into prompts."""

    prompt_tokens: Annotated[int | Literal["first_paragraph"], _count_or("first_paragraph", 0)] | None = None
    limit: int | None = Field(None, ge=1)


class Config(Section):
    """An experiment. `docs/config.md` describes each key."""

    model: Names = Field(min_length=1)
    data: Data
    strategies: Names = Field(min_length=1)
    revision: str | None = Field(None, min_length=1)
    dtype: DType = "auto"
    chat: bool = False
    system: str | None = None
    chat_options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    template: Annotated[Choices, BeforeValidator(_texts)] = None
    prefill: Annotated[Choices, BeforeValidator(_texts)] = None
    max_new_tokens: int = Field(200, ge=1)
    samples: int = Field(1, ge=1, le=1_000_000)
    seed: int = Field(0, ge=0, lt=2**32)
    batch_size: Annotated[int | Literal["auto"], _count_or("auto", 1)] = "auto"
    stop: Names = Field(default_factory=list)
    plugins: Names = Field(default_factory=list)
    metrics: Names = Field(["perplexity", "self_bleu4", "zipf", "repetition"], min_length=1)

    @property
    def cells(self) -> decoding.Grid:
        """The distinct strategies, with every grid expanded."""
        return decoding.parse(self.strategies)

    @property
    def variants(self) -> list[Variant]:
        """Every pairing of a template and a prefill."""
        return expand(self.template, self.prefill)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.revision and len(self.model) > 1:
            raise ValueError("revision pins one model. In a list, write each as owner/name@revision")
        if not self.chat and (self.system is not None or self.chat_options):
            raise ValueError("system and chat_options need chat: true")
        wrapped = any(variant.template or variant.prefill for variant in self.variants)
        if self.data.prompt_tokens == 0 and (self.chat or wrapped):
            raise ValueError("data.prompt_tokens: 0 leaves no text for chat, a template or a prefill")
        for variant in self.variants if self.data.prompt_tokens else ():
            if variant.template and self.data.field not in variant.template.fields:
                raise ValueError(f"data.prompt_tokens cuts the field {self.data.field!r}, which a template lacks")
        return self

    @field_validator("template")
    @classmethod
    def _has_fields(cls, template: Choices) -> Choices:
        expand(template, None)
        return template

    @field_validator("strategies")
    @classmethod
    def _parses(cls, strategies: list[str]) -> list[str]:
        decoding.parse(strategies)
        return strategies

    @field_validator("metrics")
    @classmethod
    def _exist(cls, metrics: list[str]) -> list[str]:
        for name in metrics:
            find_metric(name)
        return metrics

    @field_validator("stop", "plugins")
    @classmethod
    def _unsupported(cls, values: list[str]) -> list[str]:
        if values:
            raise ValueError("is not supported by this version, and must be empty")
        return values


def load_config(config: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read a config file or a bundled config's name, with `KEY=VALUE` overrides as `--set` takes them."""
    paths = {"model": anchor_model, "data.source": anchor_source}
    return read_config(Config, locate(config, BUNDLED), overrides, paths)


def anchor_model(name: str, folder: Path) -> str:
    """A model that exists in `folder` as an absolute path; anything else is left to the Hub."""
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if name and (path.exists() or name.startswith((".", "~"))) else name
