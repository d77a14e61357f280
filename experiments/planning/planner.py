"""The work that a config asks for, checked and planned before any weights are loaded."""

import dataclasses
import datetime
import functools
import itertools
from collections.abc import Container, Iterable, Sequence

from analysis.keys import HUMAN
from experiments.data.sources import read_records
from experiments.models.model_set import Lineup
from experiments.planning.batches import Block, RowKey, plan_blocks, row_keys, split_evenly
from experiments.planning.memory import Footprint
from experiments.planning.shards import Shard
from experiments.prompts.builder import Prompter, PromptSet
from experiments.prompts.prompt import Prompt
from experiments.settings.config import Config
from experiments.settings.variants import Variant
from experiments.storage.writer import RunFolder, digest
from lm import Checkpoint

_HUMAN_TEXTS_PER_PART = 256
_WHOLE = Shard(0, 1)


@dataclasses.dataclass(frozen=True)
class Arm:
    """One model with one variant of the prompts. Every strategy runs on every arm."""

    variant: Variant
    lineup: Lineup
    prompt_set: PromptSet

    @functools.cached_property
    def footprint(self) -> Footprint:
        return Footprint.of(self.lineup, self.lineup.cells, max(len(prompt.tokens) for prompt in self.prompts))

    @property
    def checkpoint(self) -> Checkpoint:
        return self.lineup.checkpoint

    @property
    def prompts(self) -> list[Prompt]:
        return self.prompt_set.prompts

    @property
    def key(self) -> dict[str, str]:
        return {"model": self.checkpoint.name, "variant": self.variant.name}

    def __str__(self) -> str:
        return self.checkpoint.name + ("" if self.variant.name == "default" else f", {self.variant.name}")

    @property
    def has_humans(self) -> bool:
        return self.prompts[0].human is not None


@dataclasses.dataclass(frozen=True)
class Work:
    """What an arm still lacks."""

    arm: Arm
    plan: str
    """Names the division into batches. Stored files carry it."""
    humans: list[Sequence[Prompt]]
    blocks: list[Block]
    stored: dict[RowKey, str]

    @property
    def batches(self) -> int:
        return len(self.humans) + sum(len(block.batches) for block in self.blocks)

    @property
    def rows(self) -> int:
        return sum(len(block.prompts) * len(batch) for block in self.blocks for batch in block.batches)


def prepare_arms(config: Config, now: datetime.datetime) -> list[Arm]:
    """Open every model, and make its prompts in every variant."""
    checkpoints = [Checkpoint(name, config.revision) for name in config.model]
    lineups = [Lineup(own, config.cells, config, config.dtype, config.weight_shards) for own in checkpoints]
    prompters = [Prompter(config, lineup, variant, now) for lineup in lineups for variant in config.variants]
    # A table's header is recognised by a column that is needed, and a template may not need `data.field`.
    template = config.variants[0].template
    needed = config.data.field if config.data.prompt_tokens or not template else template.fields[0]
    readers = itertools.tee(read_records(config.data.model_copy(update={"field": needed})), len(prompters))
    return [
        Arm(prompter.variant, prompter.lineup, prompter.collect(records))
        for prompter, records in zip(prompters, readers, strict=True)
    ]


def plan_of(config: Config, arm: Arm) -> str:
    """The name of the division into batches."""
    size, room = arm.footprint.limits(config.batch_size)
    labels = sorted(cell.label for cell in config.cells)
    return digest([arm.key, labels, config.samples, len(arm.prompts), room if config.batch_size == "auto" else size])


def plan_all(config: Config, arm: Arm, stored: Container[RowKey] = ()) -> list[Block]:
    """The batches of every row that is not `stored`."""
    size, room = arm.footprint.limits(config.batch_size)
    return plan_blocks(arm.prompts, config.cells, config.samples, size, stored, room)


def plan_work(config: Config, arm: Arm, folder: RunFolder, shard: Shard = _WHOLE) -> Work:
    """Plan the rows that earlier configs did not store, then leave out the batches that this one has stored.

    Batches are dealt out before that, so shards agree on whose they are, however far each has come.
    """
    plan, stored, unit = plan_of(config, arm), folder.stored(**arm.key), itertools.count()
    earlier = {key for key, writer in stored.items() if writer != plan}

    def is_due(keys: Iterable[RowKey]) -> bool:
        return shard.takes(next(unit)) and not stored.keys() >= set(keys)

    blocks = []
    for block in plan_all(config, arm, earlier):
        if batches := [batch for batch in block.batches if is_due(row_keys(block.prompts, batch))]:
            blocks.append(block._replace(batches=batches))
    unscored = [prompt for prompt in arm.prompts if arm.has_humans and (HUMAN, prompt.prompt_id, 0) not in earlier]
    parts = split_evenly(unscored, _HUMAN_TEXTS_PER_PART)
    humans = [part for part in parts if is_due((HUMAN, prompt.prompt_id, 0) for prompt in part)]
    return Work(arm, plan, humans, blocks, stored)
