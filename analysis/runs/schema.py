"""The names and the columns of a run folder's files. `docs/run-folder.md` describes them for users.

Readers and writers both take them from here. Folders that a release wrote must keep opening, so a change that is not
an addition needs a new `FORMAT` and a migration.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow as pa

from analysis.keys import CELL

FORMAT = 2

MANIFEST = "manifest.json"
CONFIG = "config.yaml"
CELLS = "cells.csv"
PROMPTS = "prompts.parquet"
TOKENIZERS = "tokenizers"
GENERATIONS = "generations"
PENDING = "pending"
"""Rows that will replace stored ones wait in a folder of their own in here."""
SCORES = "scores"
TEXT_METRICS = "text_metrics.parquet"
ESTIMATES = "estimates.parquet"
METRICS = "metrics.csv"
"""It is written last, and marks the run as finished."""
DEV = "dev"
"""The run folder in which `tune` tries the settings."""
TUNING = "tuning.csv"
REPORT = "report.html"
FIGURES = "figures"
DISPLAY = "display.yaml"
"""The user's own, if there is one."""
KEYS = "ratings/keys"
"""For each blinded sheet, which texts its items are."""
VERDICTS = "ratings/verdicts.parquet"
RATED = "ratings/estimates.parquet"
TASKS = "tasks"
"""The kind of a folder that holds a run folder for each task."""

DERIVED = (METRICS, ESTIMATES, TEXT_METRICS, RATED, REPORT)
"""The files that can be made again from the others."""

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
        "cost": pa.int64(),
        "matched": pa.bool_(),
        "other_tokens": _IDS,
        "reward_calls": pa.int64(),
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
        "answers": pa.list_(pa.string()),
        "choices": pa.list_(pa.string()),
        "reference": pa.list_(pa.string()),
    }
)
CELL_COLUMNS = [*CELL, "family"]
"""A column for each parameter follows them."""
METRIC_COLUMNS = [*CELL, "metric", "scorer", "value", "ci_low", "ci_high", "n", "note"]


class Swap(TypedDict):
    """Files that count as exchanged, though they may not all have been moved yet."""

    pending: str
    """The folder in `PENDING` whose files join the generations."""
    removed: list[str]


class Tuning(TypedDict):
    dev: int
    by: str
    budget: int | None
    tried: dict[str, int]
    """How many settings each method had."""
    tied: list[str]
    """The methods whose best settings were equal, so that the first was taken."""
    chosen: dict[str, dict[str, str]]
    """By model and method, the label of its setting."""


class Manifest(TypedDict, total=False):
    format: int
    kind: str
    """The command that wrote the folder, `run` or `score`, or else `TASKS`."""
    tasks: list[str]
    started: str
    settings: dict[str, Any]
    """The keys of the config that decide what is generated."""
    data: dict[str, Any]
    files: list[str]
    """What `score` read."""
    notes: list[str]
    """What it left out of those files, or noticed in them."""
    models: dict[str, dict[str, Any]]
    """By name: the commit, the dtype, the end-of-sequence ids and the fingerprints."""
    helpers: dict[str, dict[str, Any]]
    """The same of the further models that strategies name."""
    scorers: dict[str, dict[str, Any]]
    """The same of the models that metrics use."""
    learned: dict[str, str]
    """For the model of each learned metric, its commit or a digest of its files."""
    local_models: dict[str, dict[str, Any]]
    """By the name that a model from a folder has here: its last path and its fingerprints."""
    plugins: dict[str, str | None]
    """For each rule and metric of a plug-in, the fingerprint of its file."""
    recipes: dict[str, dict[str, Any]]
    """By its digest, each set of things that has decided the rows of a cell."""
    cells: dict[str, dict[str, dict[str, str]]]
    """By model, variant and strategy, the digest of the recipe that the cell's stored rows follow."""
    format_1: dict[str, Any]
    """What format 1 recorded for all cells at once. It still describes those that `cells` lacks."""
    swap: Swap
    prompts: list[dict[str, Any]]
    """For each model and variant: their count and fingerprint, and the dropped documents."""
    measuring: dict[str, Any]
    """The keys of the config that decide what is measured."""
    tuning: Tuning
    has_tuning_table: bool
    """Whether the file `TUNING` is ours."""
    is_choosing: bool
    """Such a manifest says nothing but that the folder is ours, while `DEV` is made."""
    published: dict[str, Any] | None
    environments: list[dict[str, Any]]
    claim: str
    """A digest of all that decides the rows and their files. Workers check it before each write."""
    content: str
    """A digest of all that decides the metrics."""


def generations_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, GENERATION_COLUMNS)
