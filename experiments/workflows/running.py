"""Runs or resumes an experiment: config, plan, prompts, generation, Parquet, metrics."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

import analysis
from analysis import Measurements
from analysis.keys import CELL, HUMAN
from analysis.measuring.measurement import METRICS_CSV
from analysis.runs.folder import Place
from decoding.search.method import method_of
from experiments.generation.execution import carry_out
from experiments.measuring.evaluator import Measurer
from experiments.models.model_set import Lineup
from experiments.planning.batches import Block, cost
from experiments.planning.capacity import Peak, generation_peaks, refuse_oversized, scoring_peak
from experiments.planning.shards import Shard
from experiments.planning.planner import Arm, Work, plan_all, plan_of, plan_work, prepare_arms
from experiments.progress import stderr
from experiments.settings.config import Config
from experiments.settings.config_files import to_yaml
from experiments.storage import manifest
from experiments.storage.files import exclusive
from experiments.storage.staleness import refuse_stale
from experiments.storage.writer import RunFolder, digest
from lm.devices.placement import device_memory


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
    console, folder, own = stderr(quiet), RunFolder(out), Shard.of(shard)
    now = manifest.started(folder.manifest())
    arms = prepare_arms(config, now)
    for arm in arms:
        console.print(f"{arm}: {arm.prompt_set}")
        if config.data.limit and len(arm.prompts) < config.data.limit:
            console.print(f"That is fewer than data.limit ({config.data.limit:,}): the source has no more.")
    measurer = _measurer(config, arms)
    measurer.tell_idle_keys(console)
    for arm in arms:
        # Stored rows need no memory. They are looked up only if that could matter, which it does on a smaller machine.
        if not all(peak.fits for peak in _peaks(config, arm, plan_all(config, arm), arm.has_humans, measurer)):
            work = plan_work(config, arm, folder)
            refuse_oversized(_peaks(config, arm, work.blocks, bool(work.humans), measurer))
    description = manifest.describe(config, arms, now, weights=True) | measurer.describe()
    with exclusive(folder.path, f"-{own.number}-of-{own.total}" * (own.total > 1)):
        folder.repair(console.print)
        _begin(config, arms, folder, description)
        works = [plan_work(config, arm, folder, own) for arm in arms]
        for lineup, variants in itertools.groupby(works, key=lambda work: work.arm.lineup):
            _generate(config, lineup, variants, folder, console)
        new_rows = sum(work.rows for work in works)
        if own.total > 1 and (lacking := sum(plan_work(config, arm, folder).batches for arm in arms)):
            console.print(
                f"Shard {own} is done. Other shards have {lacking:,} batches left, and the last one measures."
            )
            return RunResult(folder.path, pd.DataFrame(columns=METRICS_CSV), new_rows)
        measured = [
            measurer.measure(_rows(config, arm, folder, measurer), arm.checkpoint, folder, console) for arm in arms
        ]
        measurements = Measurements(*(pd.concat(tables, ignore_index=True) for tables in zip(*measured, strict=True)))
        folder.finish(measurements)
        if own.total == 1:
            folder.sweep()
        if report:
            analysis.report(folder.path)
    return RunResult(folder.path, measurements.cells, new_rows)


def dry_run(config: Config, out: Place) -> Iterator[str]:
    """Describe what `run` would do, line by line, and then refuse it if it would not fit the memory.

    Nothing is written, and no weights are fetched.
    """
    folder = RunFolder(out)
    now = manifest.started(folder.manifest())
    arms, cells = prepare_arms(config, now), config.cells
    measurer, all_peaks = _measurer(config, arms), []
    refuse_stale(folder, manifest.describe(config, arms, now, weights=False), arms)
    yield f"{len(cells):,} cells:"
    yield from (f"  {cell}" for cell in cells)
    for work in (plan_work(config, arm, folder) for arm in arms):
        sizes = [block.shape[0] * cost(batch) for block in work.blocks for batch in block.batches]
        peaks = _peaks(config, work.arm, work.blocks, bool(work.humans), measurer)
        all_peaks += peaks
        most = max((peak.need.total for peak in peaks), default=0)
        yield f"{work.arm}: {work.arm.prompt_set}"
        yield f"  rows: {work.rows:,} to generate, of {len(work.arm.prompts) * len(cells) * config.samples:,}"
        yield f"  batches: {len(sizes):,}, of up to {max(sizes, default=0):,} rows"
        yield f"  tokens: at most {work.rows * config.max_new_tokens:,}"
        yield f"  memory: about {most / 1e9:,.2f} GB of the {device_memory() / 1e9:,.2f} GB that a device has"
        yield from (f"    {peak}" for peak in peaks)
    refuse_oversized(all_peaks)


def _peaks(config: Config, arm: Arm, blocks: Sequence[Block], humans: bool, measurer: Measurer) -> list[Peak]:
    """Of generating `blocks`, of scoring the human texts if `humans`, and of measuring what comes of either."""
    lineup, name = arm.lineup, arm.checkpoint.name
    peaks = generation_peaks(arm.footprint, blocks)
    if humans:
        longest = max(len(prompt.tokens) + len(prompt.human or ()) for prompt in arm.prompts)
        peaks.append(scoring_peak(name, lineup.footprints[name], longest, lineup.weights_on_a_device))
    return peaks and peaks + measurer.peaks(arm.checkpoint, arm.footprint.width, config.max_new_tokens)


def _generate(config: Config, lineup: Lineup, works: Iterable[Work], folder: RunFolder, console: Console) -> None:
    """The weights are loaded at most once, and freed on return, before those of another model are needed."""
    load = functools.cache(lineup.decoder)
    for work in works:
        carry_out(config, work, load, folder, console)


def _begin(config: Config, arms: Sequence[Arm], folder: RunFolder, description: dict[str, Any]) -> None:
    """Claim the folder before planning, so that no other config's rows can arrive that the plan has not seen."""
    refuse_stale(folder, description, arms)
    deciding = [description[key] for key in ("settings", "models", "helpers", "plugins", "prompts")]
    claim = digest([deciding, [plan_of(config, arm) for arm in arms]])
    description = manifest.carry_over(folder.manifest(), description) | {"claim": claim}
    folder.begin(description, to_yaml(config), _cells(config, arms), _prompt_rows(arms))
    for checkpoint in dict.fromkeys(arm.checkpoint for arm in arms):
        folder.keep_tokenizer(checkpoint)


def _cells(config: Config, arms: Sequence[Arm]) -> pd.DataFrame:
    """The content of `cells.csv`."""
    human = [{"strategy": HUMAN, "family": HUMAN}]
    cells = [{"strategy": cell.label, "family": cell.family, **cell.parameters} for cell in config.cells]
    return pd.DataFrame([arm.key | cell for arm in arms for cell in human * arm.has_humans + cells], dtype=object)


def _prompt_rows(arms: Sequence[Arm]) -> Iterator[dict[str, Any]]:
    """This config's part of `prompts.parquet`."""
    for arm in arms:
        for prompt in arm.prompts:
            yield {
                **arm.key,
                "prompt_id": prompt.prompt_id,
                "prompt": arm.checkpoint.tokenizer.decode(prompt.tokens),
                "prompt_tokens": prompt.tokens,
                "human_tokens": prompt.human,
                "answer": arm.prompt_set.answers.get(prompt.prompt_id),
            }


def _measurer(config: Config, arms: Sequence[Arm]) -> Measurer:
    speculates = any(method_of(cell).reach > 1 for cell in config.cells)
    measurer = Measurer(config, also=["acceptance_rate"] * speculates)
    for arm in arms:
        longest = max(arm.prompts, key=lambda prompt: len(prompt.tokens))
        measurer.check_fit(arm.checkpoint, longest.tokens, config.max_new_tokens, f"prompt {longest.prompt_id}")
    return measurer


def _rows(config: Config, arm: Arm, folder: RunFolder, measurer: Measurer) -> pd.DataFrame:
    """This config's rows, in its order. The folder may hold more from an earlier, larger config."""
    rows = folder.generations(**arm.key, columns=measurer.columns)
    prompts = pd.DataFrame(
        {
            "prompt_id": prompt.prompt_id,
            "prompt": arm.checkpoint.prompt_text(prompt.tokens),
            "answer": arm.prompt_set.answers.get(prompt.prompt_id),
        }
        for prompt in arm.prompts
    )
    rows = rows[rows["sample"] < config.samples].merge(prompts, on="prompt_id").sort_values(["prompt_id", "sample"])
    return _cells(config, [arm])[CELL].merge(rows, on=CELL)
