"""Rows from the files that another engine wrote."""

import functools

import pandas as pd
from rich.console import Console

from analysis.keys import HUMAN
from analysis.metrics.catalogue import FORCED
from analysis.runs.files import Place
from analysis.runs.schema import PROMPTS, Manifest
from experiments.data.imported import Importer, Imports
from experiments.data.imported_prompts import Stored
from experiments.data.imported_truth import read_truths, refuse_missing, settled_for
from experiments.data.problems import Problems
from experiments.errors import ExperimentError
from experiments.generation.imported import ImportedRows
from experiments.measuring.evaluator import Evaluator, TextGroup, with_weights
from experiments.measuring.forced_scores import ForcedTexts
from experiments.measuring.model_outputs import ModelOutputs, peak_of
from experiments.models.loader import ModelLoader
from experiments.models.names import ModelNames
from experiments.planning.capacity import refuse_oversized, require_context
from experiments.planning.shards import Shard
from experiments.prompts.imported_tokens import TextEncoder
from experiments.settings.metrics import DEFAULT_METRICS, metrics_for_keys
from experiments.settings.score_config import ScoreConfig
from experiments.settings.variants import DEFAULT_VARIANT
from experiments.storage import manifest
from experiments.storage.staleness import refuse_losses
from experiments.storage.writer import RunWriter
from experiments.workflows.task import RowJob, Task, measuring_of
from lm import Checkpoint


class FromFiles(Task):
    config: ScoreConfig

    def __init__(self, config: ScoreConfig, out: Place) -> None:
        self.name, self.folder = "", RunWriter(out, "score")
        self._previous = self.folder.previous_manifest()
        stored = Stored.of(self.folder.prompts()) if (self.folder.path / PROMPTS).exists() else Stored()
        is_aligned = config.reads("reference") or config.may_read("reference")
        layout = config.format, config.columns, is_aligned, config.needs_text, config.by
        importer = Importer(config.limit, *layout, stored, Problems(config.problems) if config.problems else None)
        imports = importer.read(config.files, config.reference or ())
        config = self.config = _with_metrics_for(config, imports)
        texts = imports.with_human_row(config.limit) if config.has_values_for_humans else imports.texts
        truths = read_truths(imports, texts, config.truth_fields)
        refuse_missing(texts, truths, config.truth_columns)
        grading = settled_for(config.grading, texts, truths) if config.reads("answer") else config.grading

        known, is_alone = self._previous["local_models"] if self._previous else {}, config.tokenizer != config.model
        names = ModelNames(
            filter(None, [config.model, *config.measuring_models]), known, config.tokenizer if is_alone else None
        )
        self._author = names.tokenizer or names.open(str(config.model))
        if names.tokenizer and config.model:
            if (model := names.open(config.model)).tokenizer.same_tokens(names.tokenizer.tokenizer):
                self._author = model
            else:
                config = config.model_copy(update={"scorer": list(dict.fromkeys([config.model, *config.scorer]))})
        loader = ModelLoader(config.dtype, config.weight_shards)
        self.evaluator = Evaluator(measuring_of(config, grading), loader, names.open)
        for name in self.evaluator.metrics_lacking(given=("kept_size", "kept_mass", "finish_reason")):
            with_weights(self._author, name)

        encoder = TextEncoder(
            self._author, texts, strips_prompts="prompt" in config.strip, keeps_prompts=config.keep_prompt
        )
        self._rows = ImportedRows(texts, truths, encoder, config.loaded_plugins.rules, has_costs=config.reads("cost"))
        prompts = self._rows.for_metrics(has_rewards=config.ranks_by_column, has_records=config.has_custom_metric)
        needs_ranks = config.ranks_by_column and bool(prompts["reward"].isna().any())
        if needs_ranks:
            with_weights(self._author, "best@k without a reward")
        has_weights = isinstance(self._author, Checkpoint)
        needs_scores = needs_ranks or (has_weights and config.reads("logprobs", "entropy", "answer_prob"))
        self._is_scored = needs_scores or (has_weights and config.may_read("entropy"))
        self._notes = [*imports.notes, *encoder.notes(is_scored=needs_scores or bool(self.evaluator.checkpoints))]
        forced = ForcedTexts([], {}, config.loaded_plugins.rule_versions())
        if config.reads(*FORCED):
            humans = imports.with_human_row(None) if config.reads("human_is_kept") else None
            forced = forced.of_imported(with_weights(self._author, "forcing tokens"), self._rows, humans)
        self.groups = [TextGroup(self._author, DEFAULT_VARIANT, prompts, self._rows.cells, forced)]
        for row, text in zip(self._rows.rows, texts, strict=True):
            self.evaluator.check_fit(self._author, row["prompt_tokens"], len(row["tokens"]), text.record.place)
            if needs_scores:
                require_context(self._model, len(row["prompt_tokens"]) + len(row["tokens"]), text.record.place)

    def announce(self, console: Console) -> None:
        for note in self._notes:
            console.print(note)
        if not self.folder.generation_files():
            prompt, new = (max(len(row[column]) for row in self._rows.rows) for column in ("prompt_tokens", "tokens"))
            peaks = self.evaluator.peaks(self._author, prompt, new)
            if self._is_scored:
                peaks.append(
                    peak_of(
                        self._model, self.evaluator.loader, min(prompt + new, self._model.architecture.context_length)
                    )
                )
            refuse_oversized(peaks)

    def describe_rows(self, *, weights: bool) -> Manifest:
        config = self.config
        weights = weights and (self._is_scored or config.reads(*FORCED))
        return Manifest(
            kind="score",
            started=manifest.started(self._previous).isoformat(),
            settings={},
            files=list(dict.fromkeys([*(config.reference or ()), *config.files])),
            models={self._author.name: manifest.identify(self._author, config.dtype, weights=weights)},
            plugins=config.loaded_plugins.fingerprints,
            notes=self._notes,
        )

    def refuse_conflicts(self) -> None:
        refuse_losses(self.folder, self._rows.rows)

    def begin(self, shard: Shard, console: Console) -> list[RowJob]:
        # Of the rows of one prompt, the folder keeps the last, and that is to be the first strategy's.
        self.claim(self.manifest, self._rows.cell_table(), reversed(self._rows.rows))
        return [RowJob(self._author, 0, functools.partial(self._store, console))]

    def add_notes(self, estimates: pd.DataFrame) -> None:
        self._rows.add_notes(estimates)

    @property
    def _model(self) -> Checkpoint:
        return with_weights(self._author, "scoring")

    def _store(self, console: Console) -> None:
        if self._is_scored:
            ModelOutputs(self._model, self.evaluator.loader, self.folder, console).add_scores(self._rows.rows)
        self.folder.put_by_strategy(self._rows.rows)


def _with_metrics_for(config: ScoreConfig, imports: Imports) -> ScoreConfig:
    """The default metrics depend on whether the texts come with answers, and on whether there is a model."""
    if "metrics" not in config.model_fields_set:
        answered = all(text.record.has("answer") for text in imports.texts if text.strategy != HUMAN)
        metrics = [name for name in DEFAULT_METRICS if name != "perplexity" or config.model or config.scorer]
        if answered or not config.grading.reads_answers:
            metrics = ["accuracy", "length"]
        config = config.with_metrics(metrics_for_keys(config.judge, config.grader) or metrics)
    for name, column in (("mauve", "features"), ("human_kept", "human_is_kept")):
        if config.reads(column) and not (imports.references or any(text.strategy == HUMAN for text in imports.texts)):
            raise ExperimentError(f"{name} needs human text. Give it as --reference FILE")
    return config
