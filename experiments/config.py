"""The schema of an experiment's config."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

import decoding
from analysis.metrics import find_metric
from experiments.config_files import BUNDLED, Anchor, Section, locate, read_config
from experiments.plugins import Plugins, load_plugins
from experiments.sources import Source, anchor_source
from experiments.variants import Choices, Variant, expand

_QUOTED = re.compile(r"""(["'])([^"']*)\1""")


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
    BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else [value]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
"""Distinct strings. A single one needs no list around it."""


class Data(Source):
    """Where the documents come from, and how they are cut into prompts."""

    prompt_tokens: Annotated[int | Literal["first_paragraph"], _count_or("first_paragraph", 0)] | None = None
    limit: int | None = Field(None, ge=1)


class CallSettings(Section):
    """The keys that a config shares with a single call of `Model`."""

    max_new_tokens: int = Field(200, ge=1)
    samples: int = Field(1, ge=1, le=1_000_000)
    seed: int = Field(0, ge=0, lt=2**32)
    batch_size: Annotated[int | Literal["auto"], _count_or("auto", 1)] = "auto"
    stop: Names = Field(default_factory=list)
    chat: bool = False
    system: str | None = None
    chat_options: dict[str, bool | int | float | str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _chat_is_on(self) -> Self:
        if not self.chat and (self.system is not None or self.chat_options):
            raise ValueError("system and chat_options need chat: true")
        return self


class Config(CallSettings):
    """An experiment. `docs/config.md` describes each key."""

    model: Names = Field(min_length=1)
    revision: str | None = Field(None, min_length=1)
    dtype: DType = "auto"
    data: Data
    template: Annotated[Choices, BeforeValidator(_texts)] = None
    prefill: Annotated[Choices, BeforeValidator(_texts)] = None
    plugins: Names = Field(default_factory=list)
    strategies: Names = Field(min_length=1)
    metrics: Names = Field(["perplexity", "self_bleu4", "zipf", "repetition"], min_length=1)

    @functools.cached_property
    def loaded_plugins(self) -> Plugins:
        """Read once, so that the rules that run are the ones that are fingerprinted."""
        return load_plugins(self.plugins)

    @property
    def cells(self) -> decoding.Grid:
        """The distinct strategies, with every grid expanded."""
        return decoding.parse(self.strategies, self.loaded_plugins.rules)

    @property
    def variants(self) -> list[Variant]:
        """Every pairing of a template and a prefill."""
        return expand(self.template, self.prefill)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.revision and len(self.model) > 1:
            raise ValueError("revision pins one model. In a list, write each as owner/name@revision")
        self.cells  # noqa: B018 (raises if a strategy is faulty)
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

    @field_validator("metrics")
    @classmethod
    def _exist(cls, metrics: list[str]) -> list[str]:
        for name in metrics:
            find_metric(name)
        return metrics


def load_config(config: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read a config file or a bundled config's name, with `KEY=VALUE` overrides as `--set` takes them."""
    paths: dict[str, Anchor] = {
        "model": anchor_model,
        "data.source": anchor_source,
        "plugins": lambda name, folder: str((folder / Path(name).expanduser()).absolute()),
        "strategies": _anchor_helpers,
    }
    return read_config(Config, locate(config, BUNDLED), overrides, paths)


def anchor_model(name: str, folder: Path) -> str:
    """A model that exists in `folder` as an absolute path; anything else is left to the Hub."""
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if name and (path.exists() or name.startswith((".", "~"))) else name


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
