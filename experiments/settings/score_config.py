"""The schema of the config that `score` writes into its folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from analysis.errors import unknown
from analysis.metrics.catalogue import FORCED
from experiments.settings.config_files import read_config, validate
from experiments.settings.metrics import MetricSettings
from experiments.settings.paths import MODEL_PATHS, anchor_file_or_url, anchor_model, anchored
from experiments.settings.section import Names
from experiments.settings.source import EngineFormat, Format, TruthFields

_PATHS = MODEL_PATHS | {
    "files": anchor_file_or_url,
    "reference": anchor_file_or_url,
    "problems": anchor_file_or_url,
    "tokenizer": anchor_model,
}
COLUMNS = (
    *("text", "prompt", "prompt_id", "strategy", "tokens", "prompt_tokens", "finish_reason"),
    *("sample", "answer", "choices", "reference", "reward", "cost"),
)
"""Those that `score` reads."""


class ScoreConfig(MetricSettings):
    files: Names = Field(min_length=1)
    model: str | None = Field(None, min_length=1)
    tokenizer: str | None = Field(None, min_length=1)
    reference: Annotated[Names | None, BeforeValidator(lambda files: files or None)] = None
    problems: str | None = Field(None, min_length=1)
    limit: int | None = Field(None, ge=1)
    format: Format | EngineFormat | None = None
    by: Names | None = None
    strip: list[Literal["prompt", "padding"]] = Field(default_factory=list)
    keep_prompt: bool = False
    """Whether texts that begin with their prompt are meant to."""
    columns: dict[str, str] = Field(default_factory=dict)
    """For a column that `score` reads, the files' own name for it, or its JMESPath."""

    @property
    def truth_columns(self) -> list[str]:
        """Those that every text must have."""
        return [*(["answer"] if self.needs_answers else []), *filter(self.reads, ("choices", "reference"))]

    @property
    def truth_fields(self) -> TruthFields:
        """A user's metric may want the answers though no other does."""
        optional = [*(["answer"] if self.plugins else []), *filter(self.may_read, ["reference"])]
        named = {column: column for column in [*self.truth_columns, *optional]}
        fields = TruthFields(named.get("answer"), named.get("choices"), named.get("reference"), self.reads("answer"))
        return fields._replace(tests=self.tests or "") if self.runs_tests else fields

    @property
    def has_values_for_humans(self) -> bool:
        """It has none under BLEU alone."""
        return any(not {"reference", *FORCED} & set(metric.reads) for metric in self.chosen_metrics.values())

    @property
    def ranks_by_column(self) -> bool:
        """Whether the files' column `reward` is asked for."""
        return not self.reward and self.may_read("reward")

    @model_validator(mode="after")
    def _has_a_tokenizer(self) -> Self:
        if not (self.model or self.tokenizer):
            raise ValueError("give --model, or --tokenizer if no metric needs a model's weights")
        return self

    @field_validator("columns")
    @classmethod
    def _are_read(cls, columns: dict[str, str]) -> dict[str, str]:
        if strange := [name for name in columns if name not in COLUMNS]:
            raise ValueError(unknown("column", strange[0], COLUMNS))
        return columns


def make_score_config(values: dict[str, Any]) -> ScoreConfig:
    """Paths are relative to the working folder."""
    return validate(ScoreConfig, anchored(values, Path.cwd(), _PATHS))


def load_score_config(path: Path, overrides: Iterable[str]) -> ScoreConfig:
    return read_config(ScoreConfig, path, overrides, _PATHS)
