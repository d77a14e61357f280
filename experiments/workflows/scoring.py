"""Measures text made elsewhere, and stores it as a run folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

import analysis
import decoding
from analysis.keys import HUMAN
from analysis.runs.folder import read_generations
from experiments.data.imported import Imported, read_imported
from experiments.data.sources import anchor_source
from experiments.errors import ExperimentError
from experiments.measuring.evaluator import Measurer, encode_prompt, require_room
from experiments.measuring.model_outputs import ModelOutputs, peak_of
from experiments.planning.capacity import refuse_oversized
from experiments.progress import stderr
from experiments.prompts.builder import read_answer
from experiments.settings.config import DEFAULT_METRICS, MODEL_PATHS, MetricSettings
from experiments.settings.config_files import anchored, read_config, to_yaml, validate
from experiments.settings.generation import Names
from experiments.storage import manifest
from experiments.storage.files import exclusive
from experiments.storage.writer import RunFolder, digest, generations_table
from experiments.workflows.running import RunResult
from lm import Checkpoint

_PATHS = MODEL_PATHS | {"files": anchor_source, "reference": anchor_source}
_ROW_KEY = ["strategy", "prompt_id", "sample"]

File = str | os.PathLike[str]


class ScoreConfig(MetricSettings):
    """The `config.yaml` of a folder that `score` wrote."""

    files: Names = Field(min_length=1)
    model: str = Field(min_length=1)
    reference: str | None = Field(None, min_length=1)
    limit: int | None = Field(None, ge=1)


def score(
    files: File | Iterable[File], model: File, out: File, *, report: bool = True, quiet: bool = False, **settings: Any
) -> RunResult:
    """Measure the `text` column of JSONL, CSV or Parquet files. `model` is the tokenizer and the scorer.

    `settings` are `reference` (a file of human text), `limit` (prompts for each strategy), and these keys of a
    config: metrics, plugins, dtype, scorer, feature_model, answer_pattern and confidence.
    """

    def plain(value: Any) -> Any:
        many = isinstance(value, Iterable) and not isinstance(value, str)
        return list(map(plain, value)) if many else os.fspath(value) if isinstance(value, os.PathLike) else value

    given = {
        key: plain(value) for key, value in {"files": files, "model": model, **settings}.items() if value is not None
    }
    return score_config(validate(ScoreConfig, anchored(given, Path.cwd(), _PATHS)), out, report=report, quiet=quiet)


def load_score_config(path: Path, overrides: Iterable[str]) -> ScoreConfig:
    return read_config(ScoreConfig, path, overrides, _PATHS)


def score_config(config: ScoreConfig, out: File, *, report: bool = True, quiet: bool = False) -> RunResult:
    console, folder = stderr(quiet), RunFolder(out)
    now = manifest.started(folder.manifest("score"))
    imported = read_imported(config.files, config.reference, config.limit)
    if "metrics" not in config.model_fields_set:
        answered = all(row.record.has("answer") for row in imported if row.strategy != HUMAN)
        config = config.model_copy(update={"metrics": ["accuracy", "length"] if answered else DEFAULT_METRICS})
    if config.reads("features") and imported[0].strategy != HUMAN:
        raise ExperimentError("mauve needs human text. Give it as --reference FILE")
    checkpoint, measurer = Checkpoint(config.model), Measurer(config)
    measurer.tell_idle_keys(console)
    scored, answers = config.reads("logprobs", "entropy", "answer_prob"), _answers(config, imported)
    rows = [_row(row, checkpoint) for row in imported]
    for row, source in zip(rows, imported, strict=True):
        measurer.check_fit(checkpoint, row["prompt_tokens"], len(row["tokens"]), source.record.place)
        if scored:
            require_room(checkpoint, len(row["prompt_tokens"]) + len(row["tokens"]), source.record.place)
    if not folder.parts():
        prompt, new = (max(len(row[column]) for row in rows) for column in ("prompt_tokens", "tokens"))
        own = [peak_of(checkpoint, config, prompt + new)] if scored else []
        refuse_oversized([*own, *measurer.peaks(checkpoint, prompt, new)])
    description = {
        "kind": "score",
        "started": now.isoformat(),
        "settings": {},
        "files": list(dict.fromkeys(filter(None, [config.reference, *config.files]))),
        "models": {checkpoint.name: manifest.identify(checkpoint, config.dtype, scored)},
        "plugins": config.loaded_plugins.fingerprints,
        **measurer.describe(),
    }
    with exclusive(folder.path):
        description["environments"] = manifest.environments(folder.manifest("score"))
        folder.repair(console.print)
        _refuse_losses(folder, rows)
        prompts = [row | {"answer": answers.get(row["prompt_id"])} for row in reversed(rows)]
        folder.begin(description, to_yaml(config), _cells(config, rows), prompts)
        folder.keep_tokenizer(checkpoint)
        if scored:
            texts = [row["prompt_tokens"] for row in rows], [row["tokens"] for row in rows]
            scores = ModelOutputs(checkpoint, config, folder.path, console).scores(*texts)
            rows = [row | own._asdict() for row, own in zip(rows, scores, strict=True)]
        table = generations_table(rows)
        frame = table.to_pandas().assign(prompt=[row.prompt for row in imported])
        frame["answer"] = frame["prompt_id"].map(answers)
        for strategy, positions in frame.groupby("strategy").indices.items():
            folder.put(f"imported-{digest(strategy)}", table.take(positions))
        measurements = measurer.measure(frame, checkpoint, folder, console)
        folder.finish(measurements)
        folder.sweep()
        if report:
            analysis.report(folder.path)
    return RunResult(folder.path, measurements.cells, 0)


def _row(row: Imported, checkpoint: Checkpoint) -> dict[str, Any]:
    """The columns of both `generations/` and `prompts.parquet`."""
    if not (prompt := encode_prompt(checkpoint, row.prompt)):
        raise ExperimentError(f"{row.record.place}: an empty prompt needs a start token, and the model names none")
    text = row.record.text("text")
    own = {key: getattr(row, key) for key in (*_ROW_KEY, "prompt", "given_id")}
    tokens = {"prompt_tokens": prompt, "tokens": checkpoint.tokenizer.encode(text)}
    return {"model": checkpoint.name, "variant": "default", **own, **tokens, "text": text}


def _answers(config: ScoreConfig, imported: Sequence[Imported]) -> dict[int, str]:
    """By prompt id. Where a metric judges them, each prompt must have exactly one."""
    if not config.reads("answer"):
        given = (row for row in imported if row.record.has("answer") and config.plugins)
        return {row.prompt_id: row.record.text("answer", numbers=True) for row in given}
    answers: dict[int, str] = {}
    for row in (row for row in imported if row.record.has("answer")):
        answer = read_answer(config, row.record, "answer")
        if config.task.expected(first := answers.setdefault(row.prompt_id, answer)) != config.task.expected(answer):
            raise ExperimentError(f"{row.record.place}: the answer is {answer[-40:]!r}, and elsewhere {first[-40:]!r}")
    for row in (row for row in imported if row.prompt_id not in answers and row.strategy != HUMAN):
        raise ExperimentError(f"{row.record.place} has no 'answer', which the metrics need")
    return answers


def _refuse_losses(folder: RunFolder, rows: Sequence[dict[str, Any]]) -> None:
    """A folder may grow, but no text that it holds is replaced or dropped."""
    columns = [*_ROW_KEY, "text"]
    new = {tuple(row[column] for column in columns) for row in rows}
    stored = read_generations(folder.path, columns).itertuples(index=False, name=None) if folder.parts() else ()
    for strategy, prompt_id, *_ in (row for row in stored if row not in new):
        raise ExperimentError(
            f"{folder.path} holds a text of {strategy!r} for prompt {prompt_id} that these files do not give. "
            "Choose another --out"
        )


def _cells(config: ScoreConfig, rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """The content of `cells.csv`. A label in our notation gets its family and parameters."""
    cells = []
    for label in dict.fromkeys(row["strategy"] for row in rows):
        cell = {"model": config.model, "variant": "default", "strategy": label, "family": label}
        try:
            strategy, *others = decoding.parse(label, config.loaded_plugins.rules)
            cells.append(cell if others else cell | {"family": strategy.family, **strategy.parameters})
        except decoding.StrategyError:
            cells.append(cell)
    return pd.DataFrame(cells, dtype=object)
