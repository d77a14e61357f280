"""The keys that decide how text is generated."""

from typing import Self

from pydantic import Field, model_validator

from experiments.settings.section import CountOrAuto, Names, Section


class GenerationSettings(Section):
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
