"""The schema of the config that `score` writes into its folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from experiments.settings.config_files import read_config, validate
from experiments.settings.metrics import MetricSettings
from experiments.settings.paths import MODEL_PATHS, anchor_source, anchored
from experiments.settings.section import Names

_PATHS = MODEL_PATHS | {"files": anchor_source, "reference": anchor_source}


class ScoreConfig(MetricSettings):
    files: Names = Field(min_length=1)
    model: str = Field(min_length=1)
    reference: str | None = Field(None, min_length=1)
    limit: int | None = Field(None, ge=1)


def make_score_config(values: dict[str, Any]) -> ScoreConfig:
    """Paths are relative to the working folder."""
    return validate(ScoreConfig, anchored(values, Path.cwd(), _PATHS))


def load_score_config(path: Path, overrides: Iterable[str]) -> ScoreConfig:
    return read_config(ScoreConfig, path, overrides, _PATHS)
