"""The settings of generation, and the types of value that all configs share."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from experiments.settings.config_files import Section


def count_or(word: str, least: int) -> BeforeValidator:
    def check(value: Any) -> Any:
        if value != word and (type(value) is not int or value < least):
            raise ValueError(f"must be {word} or a whole number of at least {least}")
        return value

    return BeforeValidator(check)


DType = Literal["auto", "float32", "bfloat16"]
CountOrAuto = Annotated[int | Literal["auto"], count_or("auto", 1)]
Names = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else [value]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
"""Distinct strings. A single one needs no list around it."""


class CallSettings(Section):
    """The keys that a config shares with a single call of `Model`."""

    max_new_tokens: int = Field(200, ge=1)
    samples: int = Field(1, ge=1, le=1_000_000)
    seed: int = Field(0, ge=0, lt=2**32)
    batch_size: CountOrAuto = "auto"
    stop: Names = Field(default_factory=list)
    chat: bool = False
    system: str | None = None
    chat_options: dict[str, bool | int | float | str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _chat_is_on(self) -> Self:
        if not self.chat and (self.system is not None or self.chat_options):
            raise ValueError("system and chat_options need chat: true")
        return self
