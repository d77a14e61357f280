"""The names and the columns of a run folder's files. `docs/run-folder.md` describes them for users.

Readers and writers both take them from here. Folders that a release wrote must keep opening, so a change that is not
an addition needs a new `FORMAT` and a migration.
"""

import re
from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow as pa

from analysis.keys import CELL

FORMAT = 1

MANIFEST = "manifest.json"
CONFIG = "config.yaml"
CELLS = "cells.csv"
PROMPTS = "prompts.parquet"
TOKENIZERS = "tokenizers"
GENERATIONS = "generations"
SCORES = "scores"
TEXT_METRICS = "text_metrics.parquet"
ESTIMATES = "estimates.parquet"
METRICS = "metrics.csv"
"""It is written last, and marks the run as finished."""
REPORT = "report.html"
FIGURES = "figures"

DERIVED = (METRICS, ESTIMATES, TEXT_METRICS, REPORT)
"""The files that can be made again from the others."""
FIGURE_NAME = re.compile(
    r"(values|heat-map-\d+|curves-.+|frontier|best-of-n|rank-frequency|token-probability)\.(pdf|png)"
)

_IDS, _VALUES = pa.list_(pa.int32()), pa.list_(pa.float32())
GENERATION_COLUMNS = pa.schema(
    {
        "model": pa.string(),
        "variant": pa.string(),
        "strategy": pa.string(),
        "prompt_id": pa.int64(),
        "sample": pa.int64(),
        "prompt_tokens": _IDS,
        "tokens": _IDS,
        "text": pa.string(),
        "finish_reason": pa.string(),
        "logprobs": _VALUES,
        "sampler_logprobs": _VALUES,
        "entropy": _VALUES,
        "kept_size": _IDS,
        "kept_mass": _VALUES,
        "accepted": pa.list_(pa.bool_()),
    }
)
PROMPT_COLUMNS = pa.schema(
    {
        "model": pa.string(),
        "variant": pa.string(),
        "prompt_id": pa.int64(),
        "prompt": pa.string(),
        "prompt_tokens": _IDS,
        "human_tokens": _IDS,
        "answer": pa.string(),
        "given_id": pa.string(),
    }
)
CELL_COLUMNS = [*CELL, "family"]
"""A column for each parameter follows them."""
METRIC_COLUMNS = [*CELL, "metric", "scorer", "value", "ci_low", "ci_high", "n", "note"]


class Manifest(TypedDict, total=False):
    format: int
    kind: str
    """The command that wrote the folder: `run` or `score`."""
    started: str
    settings: dict[str, Any]
    """The keys of the config that decide what is generated."""
    data: dict[str, Any]
    files: list[str]
    """What `score` read."""
    models: dict[str, dict[str, Any]]
    """By name: the commit, the dtype, the end-of-sequence ids and the fingerprints."""
    helpers: dict[str, dict[str, Any]]
    """The same of amateur and draft models."""
    scorers: dict[str, dict[str, Any]]
    """The same of the models that metrics use."""
    plugins: dict[str, str]
    """For each rule and metric of a plug-in, the fingerprint of its file."""
    prompts: list[dict[str, Any]]
    """For each model and variant: their count and fingerprint, and the dropped documents."""
    measuring: dict[str, Any]
    """The keys of the config that decide what is measured."""
    published: dict[str, Any] | None
    environments: list[dict[str, Any]]
    claim: str
    """A digest of all that decides the rows and their files. Workers check it before each write."""
    content: str
    """A digest of all that decides the metrics."""


def generations_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, GENERATION_COLUMNS)
