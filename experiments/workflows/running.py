"""Runs or resumes an experiment. `run` is the pipeline, from a config to stored rows and on to their metrics."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from rich.console import Console

import analysis
from analysis.keys import CellKey
from analysis.runs.files import Place
from analysis.runs.folder import RunFolder
from analysis.runs.schema import METRIC_COLUMNS, Manifest
from experiments.errors import ExperimentError
from experiments.generation.execution import generate
from experiments.measuring.evaluator import TextGroup, dataset_columns
from experiments.planning.capacity import refuse_oversized
from experiments.planning.planner import Work
from experiments.planning.shards import WHOLE, Shard
from experiments.progress import stderr
from experiments.prompts.arm import Arm
from experiments.settings.config import Config
from experiments.settings.config_files import to_yaml
from experiments.settings.metrics import MetricSettings
from experiments.storage import manifest
from experiments.storage.inventory import Inventory, take_inventory
from experiments.storage.recipes import Recipe, recipes_of, record
from experiments.storage.staleness import cells_to_redo, refuse_stale
from experiments.storage.writer import RunWriter
from experiments.workflows.description import (
    cell_table,
    claim_of,
    describe_generation,
    describe_measuring,
    prompt_rows,
)
from experiments.workflows.study import Study


@dataclasses.dataclass(frozen=True)
class RunResult:
    folder: Path
    metrics: pd.DataFrame
    """The content of `metrics.csv`. It is empty while other shards have rows to store."""
    new_rows: int
    """How many continuations this call generated."""


def run(
    config: Config,
    out: Place,
    *,
    shard: str | None = None,
    report: bool = True,
    quiet: bool = False,
    redo: str | Iterable[str] = (),
) -> RunResult:
    """Generate whatever the folder `out` lacks of `config`, measure it, and report. Progress goes to standard error.

    `out` may be an fsspec URL. With `shard`, such as "0/4", or under `jax.distributed`, this process generates its
    share of the batches, and measures only if it is the last to end. `redo` discards and makes anew the cells whose
    label holds that text, or one of those texts.
    """
    console, folder, share = stderr(quiet), RunWriter(out), Shard.of(shard)

    # All that can be refused without the weights is refused here, before anything is written.
    study = Study.prepare(config, folder.previous_manifest())
    redone = cells_to_redo(study.arms, [redo] if isinstance(redo, str) else list(redo or ()))
    if redone and share != WHOLE:
        raise ExperimentError("--redo takes one process, since a later shard would discard what the others had made")
    _announce(study, config.data.limit, console)
    tell_unused_keys(config, console)
    _refuse_oversized(study, folder, redone)
    description = describe_generation(config, study.arms, study.started, weights=True)
    description.update(describe_measuring(config, study.evaluator))
    recipes = recipes_of(study.arms, description, study.rule_versions)

    with folder.opened(console.print, share):
        refuse_stale(folder, description, study.arms, recipes, redone)
        _begin(folder, study, description, to_yaml(config), recipes, redone)
        inventories = [take_inventory(folder, arm, redone) for arm in study.arms]
        if _announce_replacements(inventories, console) or redone:
            folder.start_replacing()

        works = _missing_work(study, folder, inventories, share)
        for work in works:
            with contextlib.closing(generate(work, console)) as batches:
                folder.store(work.plan, batches, work.stored)
        new_rows = sum(work.rows for work in works)
        if share != WHOLE and (left := _batches_left(study, folder)):
            console.print(f"Shard {share} is done. Other shards have {left:,} batches left, and the last one measures.")
            return RunResult(folder.path, pd.DataFrame(columns=METRIC_COLUMNS), new_rows)
        folder.replace(redone, recipes)

        measurements = study.evaluator.measure(folder, [_text_group(arm) for arm in study.arms], console)
        folder.finish(measurements)
        if report:
            analysis.report(folder.path)
    return RunResult(folder.path, measurements.cells, new_rows)


def load_run(folder: Place) -> RunResult:
    """What `run` or `score` returned for a finished folder, with `new_rows` at 0. No model or plug-in is loaded."""
    opened = RunFolder(folder)
    opened.manifest()  # refuses a folder that is not ours, or of a newer format
    return RunResult(opened.path, opened.estimates()[METRIC_COLUMNS], 0)


def tell_unused_keys(settings: MetricSettings, console: Console) -> None:
    for key in settings.unused_keys:
        console.print(f"{key} has no effect, since none of the metrics uses it.")


def _announce(study: Study, limit: int | None, console: Console) -> None:
    for arm in study.arms:
        console.print(f"{arm}: {arm.summary}")
        if limit and len(arm.prompts) < limit:
            console.print(f"That is fewer than data.limit ({limit:,}): the source has no more.")


def _announce_replacements(inventories: Sequence[Inventory], console: Console) -> bool:
    """Return whether any stored row is to be replaced."""
    if redone := sum(inventory.redone for inventory in inventories):
        console.print(f"Redoing: {redone:,} stored rows will be discarded, once their new ones are all made.")
    if too_short := sum(inventory.too_short for inventory in inventories):
        console.print(f"{too_short:,} stored rows were cut off by a lower max_new_tokens, and are made anew.")
    return bool(redone or too_short)


def _refuse_oversized(study: Study, folder: RunWriter, redone: Collection[CellKey]) -> None:
    """Stored rows need no memory. They are looked up only where the whole study would not fit."""
    for planner in study.planners:
        if not all(peak.fits for peak in study.peaks(planner, planner.work({}))):
            refuse_oversized(study.peaks(planner, planner.work(take_inventory(folder, planner.arm, redone).usable)))


def _begin(
    folder: RunWriter,
    study: Study,
    description: Manifest,
    config: str,
    recipes: Mapping[CellKey, Recipe],
    redone: Collection[CellKey],
) -> None:
    """Claim the folder before the stored rows are listed, so that no other config's rows can arrive unseen.

    A cell that is redone keeps its old recipe for as long as it has its old rows.
    """
    previous = folder.previous_manifest()
    claimed = record(description, previous, {cell: recipe for cell, recipe in recipes.items() if cell not in redone})
    claimed["local_models"] = manifest.local_models(previous, description)
    claimed["environments"] = manifest.environments(previous)
    claimed["claim"] = claim_of(description, recipes, [planner.plan for planner in study.planners], redone)
    folder.begin(claimed, config, cell_table(study.arms), prompt_rows(study.arms))
    for checkpoint in dict.fromkeys(arm.checkpoint for arm in study.arms):
        folder.keep_tokenizer(checkpoint)


def _missing_work(study: Study, folder: RunWriter, inventories: Sequence[Inventory], shard: Shard) -> list[Work]:
    waiting, replacement = folder.pending_rows(), folder.pending.name if folder.pending else None
    return [
        planner.work(
            inventory.usable | waiting.get((planner.arm.checkpoint.name, planner.arm.variant), {}), shard, replacement
        )
        for planner, inventory in zip(study.planners, inventories, strict=True)
    ]


def _batches_left(study: Study, folder: RunWriter) -> int:
    """Of all shards together, as the folder is now."""
    folder.refresh()
    inventories = [take_inventory(folder, arm, ()) for arm in study.arms]
    return sum(work.batches for work in _missing_work(study, folder, inventories, WHOLE))


def _text_group(arm: Arm) -> TextGroup:
    """Metrics see a prompt without the start token that the stored one shows."""
    prompts = pd.DataFrame(
        {
            "prompt_id": [prompt.prompt_id for prompt in arm.prompts],
            "prompt": [arm.checkpoint.prompt_text(prompt.tokens) for prompt in arm.prompts],
            "answer": [arm.answers.get(prompt.prompt_id) for prompt in arm.prompts],
        }
    )
    if arm.records:  # for a user's metric
        prompts = prompts.join(dataset_columns([entry.fields for entry in arm.records]))
        if not arm.answers:
            prompts["answer"] = [entry.given_answer for entry in arm.records]
    return TextGroup(arm.checkpoint, arm.variant, prompts)
