"""Runs or resumes an experiment. `run` is the pipeline, from a config to stored rows and on to their metrics."""

import contextlib
import dataclasses
from pathlib import Path

import pandas as pd
from rich.console import Console

import analysis
from analysis.runs.files import Place
from analysis.runs.schema import METRIC_COLUMNS, Manifest
from experiments.generation.execution import generate
from experiments.measuring.evaluator import TextGroup
from experiments.planning.capacity import refuse_oversized
from experiments.planning.planner import Work
from experiments.planning.shards import WHOLE, Shard
from experiments.progress import stderr
from experiments.prompts.arm import Arm
from experiments.settings.config import Config
from experiments.settings.config_files import to_yaml
from experiments.settings.metrics import MetricSettings
from experiments.storage import manifest
from experiments.storage.staleness import refuse_stale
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


def run(config: Config, out: Place, *, shard: str | None = None, report: bool = True, quiet: bool = False) -> RunResult:
    """Generate whatever the folder `out` lacks of `config`, measure it, and report. Progress goes to standard error.

    `out` may be an fsspec URL. With `shard`, such as "0/4", or under `jax.distributed`, this process generates its
    share of the batches, and measures only if it is the last to end.
    """
    console, folder, share = stderr(quiet), RunWriter(out), Shard.of(shard)

    # All that can be refused without the weights is refused here, before anything is written.
    now = manifest.started(folder.previous_manifest())
    study = Study.prepare(config, now)
    _announce(study, config.data.limit, console)
    tell_unused_keys(config, console)
    _refuse_oversized(study, folder)
    description = describe_generation(config, study.arms, now, weights=True)
    description.update(describe_measuring(config, study.evaluator))

    with folder.opened(console.print, share):
        _begin(folder, study, description, to_yaml(config))

        works = _missing_work(study, folder, share)
        for work in works:
            with contextlib.closing(generate(work, console)) as batches:
                folder.store(work.plan, batches, work.stored)
        new_rows = sum(work.rows for work in works)
        if share != WHOLE and (left := sum(work.batches for work in _missing_work(study, folder, WHOLE))):
            console.print(f"Shard {share} is done. Other shards have {left:,} batches left, and the last one measures.")
            return RunResult(folder.path, pd.DataFrame(columns=METRIC_COLUMNS), new_rows)

        measurements = study.evaluator.measure(folder, [_text_group(arm) for arm in study.arms], console)
        folder.finish(measurements)
        if report:
            analysis.report(folder.path)
    return RunResult(folder.path, measurements.cells, new_rows)


def tell_unused_keys(settings: MetricSettings, console: Console) -> None:
    for key in settings.unused_keys:
        console.print(f"{key} has no effect, since none of the metrics uses it.")


def _announce(study: Study, limit: int | None, console: Console) -> None:
    for arm in study.arms:
        console.print(f"{arm}: {arm.summary}")
        if limit and len(arm.prompts) < limit:
            console.print(f"That is fewer than data.limit ({limit:,}): the source has no more.")


def _refuse_oversized(study: Study, folder: RunWriter) -> None:
    """Stored rows need no memory. They are looked up only where the whole study would not fit."""
    for planner in study.planners:
        if not all(peak.fits for peak in study.peaks(planner, planner.work({}))):
            refuse_oversized(study.peaks(planner, planner.work(folder.stored(**planner.arm.key))))


def _begin(folder: RunWriter, study: Study, description: Manifest, config: str) -> None:
    """Claim the folder before the stored rows are listed, so that no other config's rows can arrive unseen."""
    refuse_stale(folder, description, study.arms)
    claimed = manifest.carry_over(folder.previous_manifest(), description)
    claimed["claim"] = claim_of(description, [planner.plan for planner in study.planners])
    folder.begin(claimed, config, cell_table(study.arms), prompt_rows(study.arms))
    for checkpoint in dict.fromkeys(arm.checkpoint for arm in study.arms):
        folder.keep_tokenizer(checkpoint)


def _missing_work(study: Study, folder: RunWriter, shard: Shard) -> list[Work]:
    return [planner.work(folder.stored(**planner.arm.key), shard) for planner in study.planners]


def _text_group(arm: Arm) -> TextGroup:
    """Metrics see a prompt without the start token that the stored one shows."""
    prompts = {
        "prompt_id": [prompt.prompt_id for prompt in arm.prompts],
        "prompt": [arm.checkpoint.prompt_text(prompt.tokens) for prompt in arm.prompts],
        "answer": [arm.answers.get(prompt.prompt_id) for prompt in arm.prompts],
    }
    return TextGroup(arm.checkpoint, arm.variant, pd.DataFrame(prompts))
