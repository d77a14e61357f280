"""Measures text made elsewhere, and stores it as a run folder."""

import collections
import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

import analysis
import decoding
from analysis.keys import HUMAN
from analysis.runs.folder import RunFolder
from analysis.runs.schema import Manifest
from experiments.data.imported import Imported, read_imported
from experiments.data.records import Record
from experiments.digest import digest
from experiments.errors import ExperimentError
from experiments.generation.rows import Row
from experiments.measuring.evaluator import Evaluator, TextGroup, dataset_columns
from experiments.measuring.model_outputs import ModelOutputs, peak_of
from experiments.models.loader import ModelLoader
from experiments.models.names import ModelNames
from experiments.planning.capacity import refuse_oversized, require_context
from experiments.progress import stderr
from experiments.prompts.builder import read_answer
from experiments.prompts.prompt import encode_prompt
from experiments.settings.config_files import to_yaml
from experiments.settings.metrics import DEFAULT_METRICS
from experiments.settings.score_config import ScoreConfig, make_score_config
from experiments.settings.variants import DEFAULT_VARIANT
from experiments.storage import manifest
from experiments.storage.writer import RunWriter
from experiments.workflows.description import describe_measuring
from experiments.workflows.running import RunResult, tell_unused_keys
from lm import Checkpoint

File = str | os.PathLike[str]


def score(
    files: File | Iterable[File], model: File, out: File, *, report: bool = True, quiet: bool = False, **settings: Any
) -> RunResult:
    """Measure the `text` column of JSONL, CSV or Parquet files. `model` is the tokenizer and the scorer.

    `settings` are `reference` (a file of human text), `limit` (prompts for each strategy), and these keys of a
    config: metrics, plugins, dtype, scorer, feature_model, answer_pattern and confidence.
    """
    given = {"files": files, "model": model, **settings}
    config = make_score_config({key: _as_in_yaml(value) for key, value in given.items() if value is not None})
    return score_config(config, out, report=report, quiet=quiet)


def score_config(config: ScoreConfig, out: File, *, report: bool = True, quiet: bool = False) -> RunResult:
    console, folder = stderr(quiet), RunWriter(out, "score")
    previous = folder.previous_manifest()

    # Read and encode the texts. All that can be refused without the weights is refused here.
    imported = read_imported(config.files, config.reference, config.limit)
    config = _with_metrics_for(config, imported)
    names = ModelNames([config.model, *config.measuring_models], previous["local_models"] if previous else {})
    checkpoint, loader = names.open(config.model), ModelLoader(config.dtype, config.weight_shards)
    evaluator = Evaluator(config.chosen_metrics, config.task, config.scorer, config.feature_model, loader, names.open)
    tell_unused_keys(config, console)
    needs_scores = config.reads("logprobs", "entropy", "answer_prob")
    gets_scores = needs_scores or any(metric.may_read_scores for metric in config.chosen_metrics.values())
    answers = _answers(config, imported)
    rows = [_row(text, checkpoint, answers.get(text.prompt_id)) for text in imported]
    _check_lengths(rows, imported, checkpoint, evaluator, needs_scores)
    if not folder.generation_files():
        _check_memory(rows, checkpoint, evaluator, loader, gets_scores)
    description = Manifest(
        kind="score",
        started=manifest.started(previous).isoformat(),
        settings={},
        files=list(dict.fromkeys(filter(None, [config.reference, *config.files]))),
        models={checkpoint.name: manifest.identify(checkpoint, config.dtype, weights=gets_scores)},
        plugins=config.loaded_plugins.fingerprints,
    )
    description.update(describe_measuring(config, evaluator))
    description["local_models"] = manifest.local_models(previous, description)

    with folder.opened(console.print):
        _refuse_losses(folder, rows)
        description["environments"] = manifest.environments(folder.previous_manifest())
        # Of the rows of one prompt, `begin` keeps the last, and that is to be the first strategy's.
        folder.begin(description, to_yaml(config), _cells(config, rows), reversed(rows))
        folder.keep_tokenizer(checkpoint)

        if gets_scores:
            rows = _with_scores(
                rows, checkpoint.architecture.context_length, ModelOutputs(checkpoint, loader, folder, console)
            )
        _store_by_strategy(folder, rows)

        records = [text.record for text in imported] if config.has_custom_metric else []
        measurements = evaluator.measure(folder, [_text_group(checkpoint, rows, records)], console)
        folder.finish(measurements)
        if report:
            analysis.report(folder.path)
    return RunResult(folder.path, measurements.cells, 0)


def _as_in_yaml(value: Any) -> Any:
    """A path as a string, and any collection as a list."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_in_yaml(entry) for entry in value]
    return value


def _with_metrics_for(config: ScoreConfig, imported: Sequence[Imported]) -> ScoreConfig:
    """The default metrics depend on whether the texts come with answers."""
    if "metrics" not in config.model_fields_set:
        answered = all(text.record.has("answer") for text in imported if text.strategy != HUMAN)
        config = config.model_copy(update={"metrics": ["accuracy", "length"] if answered else DEFAULT_METRICS})
    if config.reads("features") and imported[0].strategy != HUMAN:
        raise ExperimentError("mauve needs human text. Give it as --reference FILE")
    return config


def _answers(config: ScoreConfig, imported: Sequence[Imported]) -> dict[int, str]:
    """By prompt id. Where a metric judges them, each prompt must have exactly one."""
    answered = [text for text in imported if text.record.has("answer")]
    if not config.reads("answer"):  # a user's metric may still want them
        return {text.prompt_id: text.record.text("answer", numbers=True) for text in answered if config.plugins}
    answers: dict[int, str] = {}
    for text in answered:
        answer = read_answer(config.task, text.record, "answer")
        first = answers.setdefault(text.prompt_id, answer)
        if config.task.expected(first) != config.task.expected(answer):
            raise ExperimentError(f"{text.record.place}: the answer is {answer[-40:]!r}, and elsewhere {first[-40:]!r}")
    if lacking := [text for text in imported if text.prompt_id not in answers and text.strategy != HUMAN]:
        raise ExperimentError(f"{lacking[0].record.place} has no 'answer', which the metrics need")
    return answers


def _row(imported: Imported, checkpoint: Checkpoint, answer: str | None) -> Row:
    """The columns of both `generations/` and `prompts.parquet`."""
    prompt, text = encode_prompt(checkpoint, imported.prompt), imported.record.text("text")
    if not prompt:
        raise ExperimentError(f"{imported.record.place}: an empty prompt needs a start token, and the model names none")
    return {
        "model": checkpoint.name,
        "variant": DEFAULT_VARIANT,
        "strategy": imported.strategy,
        "prompt_id": imported.prompt_id,
        "sample": imported.sample,
        "prompt": imported.prompt,
        "given_id": imported.given_id,
        "answer": answer,
        "prompt_tokens": prompt,
        "tokens": checkpoint.tokenizer.encode(text),
        "text": text,
    }


def _check_lengths(
    rows: Sequence[Row], imported: Sequence[Imported], checkpoint: Checkpoint, evaluator: Evaluator, needs_scores: bool
) -> None:
    for row, text in zip(rows, imported, strict=True):
        evaluator.check_fit(checkpoint, row["prompt_tokens"], len(row["tokens"]), text.record.place)
        if needs_scores:
            require_context(checkpoint, len(row["prompt_tokens"]) + len(row["tokens"]), text.record.place)


def _check_memory(
    rows: Sequence[Row], checkpoint: Checkpoint, evaluator: Evaluator, loader: ModelLoader, needs_scores: bool
) -> None:
    prompt, new = (max(len(row[column]) for row in rows) for column in ("prompt_tokens", "tokens"))
    scoring = (
        [peak_of(checkpoint, loader, min(prompt + new, checkpoint.architecture.context_length))] if needs_scores else []
    )
    refuse_oversized([*scoring, *evaluator.peaks(checkpoint, prompt, new)])


def _refuse_losses(folder: RunFolder, rows: Sequence[Row]) -> None:
    """A folder may grow, but no text that it holds is replaced or dropped."""
    if not folder.generation_files():
        return
    columns = ["strategy", "prompt_id", "sample", "text"]
    given = {tuple(row[column] for column in columns) for row in rows}
    if lost := [row for row in folder.generations(columns).itertuples(index=False) if row not in given]:
        raise ExperimentError(
            f"{folder.path} holds a text of {lost[0].strategy!r} for prompt {lost[0].prompt_id} that these files do "
            "not give. Choose another --out"
        )


def _with_scores(rows: Sequence[Row], context: int, outputs: ModelOutputs) -> list[Row]:
    """A text that is too long gets none. Only a user's metric can meet one, since the others refuse it."""
    fitting = [number for number, row in enumerate(rows) if len(row["prompt_tokens"]) + len(row["tokens"]) <= context]
    scores = outputs.scores([rows[n]["prompt_tokens"] for n in fitting], [rows[n]["tokens"] for n in fitting])
    by_number = {number: of_row._asdict() for number, of_row in zip(fitting, scores, strict=True)}
    return [row | by_number.get(number, {}) for number, row in enumerate(rows)]


def _store_by_strategy(folder: RunWriter, rows: Sequence[Row]) -> None:
    by_strategy = collections.defaultdict(list)
    for row in rows:
        by_strategy[row["strategy"]].append(row)
    for strategy, of_strategy in by_strategy.items():
        folder.put(f"imported-{digest(strategy)}", of_strategy)


def _text_group(checkpoint: Checkpoint, rows: Sequence[Row], records: Sequence[Record]) -> TextGroup:
    """Each text keeps its own wording of its prompt, so that unlike ones are noticed, and its own other columns."""
    prompts = pd.DataFrame(rows, columns=["strategy", "prompt_id", "sample", "prompt", "answer"])
    if records:
        prompts = prompts.join(dataset_columns([record.fields for record in records]))
    return TextGroup(checkpoint, DEFAULT_VARIANT, prompts)


def _cells(config: ScoreConfig, rows: Sequence[Row]) -> pd.DataFrame:
    """The content of `cells.csv`. A label in our notation gets its family and parameters."""
    cells = []
    for label in dict.fromkeys(row["strategy"] for row in rows):
        cell = {"model": rows[0]["model"], "variant": DEFAULT_VARIANT, "strategy": label, "family": label}
        try:
            strategy, *others = decoding.parse(label, config.loaded_plugins.rules)
            cells.append(cell if others else cell | {"family": strategy.family, **strategy.parameters})
        except decoding.StrategyError:
            cells.append(cell)
    return pd.DataFrame(cells, dtype=object)
