"""Runs or resumes an experiment: config, plan, prompts, generation, Parquet, metrics."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import analysis
from analysis import Measurements
from analysis.keys import CELL, HUMAN
from analysis.measurement import METRICS_CSV
from analysis.run_folder import Place
from decoding.search.method import method_of
from experiments import manifest
from experiments.config import Config
from experiments.config_files import to_yaml
from experiments.execution import carry_out
from experiments.folders import exclusive
from experiments.measurer import Measurer
from experiments.planner import cost
from experiments.progress import stderr
from experiments.staleness import refuse_stale
from experiments.store import RunFolder, digest
from experiments.study import Arm, footprint, plan_of, plan_work, prepare_arms
from experiments.workers import Shard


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
    description = manifest.describe(config, arms, now, weights=True) | measurer.describe()
    with exclusive(folder.path, f"-{own.number}-of-{own.total}" * (own.total > 1)):
        folder.repair(console.print)
        _begin(config, arms, folder, description)
        works = [plan_work(config, arm, folder, own) for arm in arms]
        for lineup, variants in itertools.groupby(works, key=lambda work: work.arm.lineup):
            load = functools.cache(lineup.decoder)
            for work in variants:
                carry_out(config, work, load, folder, console)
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


def dry_run(config: Config, out: Place) -> str:
    """Describe what `run` would do. Nothing is written, and no weights are fetched."""
    folder = RunFolder(out)
    now = manifest.started(folder.manifest())
    arms, cells = prepare_arms(config, now), config.cells
    _measurer(config, arms)
    lines = [f"{len(cells):,} cells:", *(f"  {cell}" for cell in cells)]
    refuse_stale(folder, manifest.describe(config, arms, now, weights=False), arms)
    for work in (plan_work(config, arm, folder) for arm in arms):
        sizes = footprint(config, work.arm)
        shapes = [(block.shape[0], cost(batch)) for block in work.blocks for batch in block.batches]
        batch = max((sizes.of_batch(*shape) for shape in shapes), default=0)
        lines += [
            f"{work.arm}: {work.arm.prompt_set}",
            f"  rows: {work.rows:,} to generate, of {len(work.arm.prompts) * len(cells) * config.samples:,}",
            f"  batches: {len(shapes):,}, of up to {max((p * c for p, c in shapes), default=0):,} rows",
            f"  tokens: at most {work.rows * config.max_new_tokens:,}",
            f"  memory: about {sizes.weights / 1e9:.2f} GB of weights and {batch / 1e9:.2f} GB for a batch",
        ]
    return "\n".join(lines)


def _begin(config: Config, arms: Sequence[Arm], folder: RunFolder, description: dict[str, Any]) -> None:
    """Claim the folder before planning, so that no other config's rows can arrive that the plan has not seen."""
    refuse_stale(folder, description, arms)
    deciding = [description[key] for key in ("settings", "models", "helpers", "plugins", "prompts")]
    claim = digest([deciding, [plan_of(config, arm)[0] for arm in arms]])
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
