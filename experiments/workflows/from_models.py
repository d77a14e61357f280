"""Rows that a config's models write, in our own engine or on a server."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from analysis.keys import CellKey
from analysis.runs.schema import Manifest
from experiments.errors import ExperimentError
from experiments.generation.execution import generate
from experiments.generation.rows import Row
from experiments.generation.served import ask
from experiments.measuring.evaluator import TextGroup
from experiments.measuring.forced_scores import ForcedTexts
from experiments.measuring.judge import prompts_for_metrics
from experiments.models.loader import ModelLoader
from experiments.models.served import ServedModel
from experiments.planning.capacity import refuse_oversized
from experiments.planning.planner import Work
from experiments.planning.shards import WHOLE, Shard
from experiments.prompts.arm import Arm
from experiments.settings.config import Config
from experiments.storage.inventory import Inventory, take_inventory, with_beginnings
from experiments.storage.recipes import Recipe, claim_of, recipes_of, record
from experiments.storage.staleness import cells_to_redo, refuse_stale
from experiments.storage.tables import cell_table, prompt_rows
from experiments.storage.writer import RunWriter
from experiments.workflows.description import describe_generation
from experiments.workflows.study import Picks, Study, model_names
from experiments.workflows.task import RowJob, Task


class Part(NamedTuple):
    """What one run folder is to hold."""

    config: Config
    folder: Path
    picks: Picks | None = None


def prepare_tasks(parts: Mapping[str, Part], redo: Sequence[str]) -> list["FromModels"]:
    """Nothing is written, and no weights are fetched."""
    folders = [RunWriter(part.folder) for part in parts.values()]
    previous = [folder.previous_manifest() for folder in folders]
    names, loader, tasks = model_names([part.config for part in parts.values()], previous), ModelLoader("auto"), []
    for (name, part), folder, earlier in zip(parts.items(), folders, previous, strict=True):
        try:
            study = Study.prepare(part.config, earlier, names, loader, name, part.picks)
        except ExperimentError as error:
            raise ExperimentError(f"task {name}: {error}" if name else str(error)) from None
        tasks.append(FromModels(name, part.config, study, folder, cells_to_redo(study.arms, redo)))
    return tasks


class FromModels(Task):
    config: Config
    recipes: dict[CellKey, Recipe]

    def __init__(self, name: str, config: Config, study: Study, folder: RunWriter, redone: set[CellKey]) -> None:
        self.name, self.config, self.study, self.folder, self.redone = name, config, study, folder, redone
        self.evaluator, self.groups = study.evaluator, list(map(self._text_group, study.arms))

    def announce(self, console: Console) -> None:
        limit = self.config.data.limit
        for arm in self.study.arms:
            console.print(f"{arm}: {arm.summary}")
            if limit and len(arm.prompts) < limit:
                console.print(f"That is fewer than data.limit ({limit:,}): the source has no more.")
            if arm.leaked:
                console.print(f"{arm.leaked:,} of them are also few-shot examples, and each goes without that one.")
        self.refuse_oversized()

    def refuse_oversized(self) -> None:
        """Stored rows need no memory. They are looked up only where the whole study would not fit."""
        study = self.study
        for arm in study.generating:
            if not all(peak.fits for peak in study.peaks(Work.of(arm))):
                refuse_oversized(study.peaks(Work.of(arm, take_inventory(self.folder, arm, self.redone).usable)))

    def describe_rows(self, *, weights: bool) -> Manifest:
        """It makes the recipes too."""
        study = self.study
        self.manifest = describe_generation(self.config, study.arms, study.started, weights=weights)
        self.recipes = recipes_of(study.arms, self.manifest, study.rule_versions, study.judged_by)
        return self.manifest

    def refuse_conflicts(self) -> None:
        refuse_stale(self.folder, self.manifest, self.study.arms, self.recipes, self.redone)

    def begin(self, shard: Shard, console: Console) -> list[RowJob]:
        self._claim()
        inventories = [take_inventory(self.folder, arm, self.redone) for arm in self.study.generating]
        if redone := sum(inventory.redone for inventory in inventories):
            console.print(f"Redoing: {redone:,} stored rows will be discarded, once their new ones are all made.")
        if too_short := sum(len(inventory.too_short) for inventory in inventories):
            console.print(f"{too_short:,} stored rows were cut off by a lower max_new_tokens, and are taken further.")
        if inventories and (too_short or self.redone):
            self.folder.start_replacing()
        works = self._missing_work(inventories, shard)
        return [RowJob(own.arm.checkpoint, own.rows, functools.partial(self._generate, own, console)) for own in works]

    def rows_are_stored(self) -> None:
        self.folder.replace(self.redone, self.recipes)

    def _generate(self, work: Work, console: Console) -> None:
        if work.stored:
            console.print(f"{work.arm}: {work.stored:,} rows are stored, {work.rows:,} to generate")
        if self.folder.pending and (too_short := take_inventory(self.folder, work.arm, self.redone).too_short):
            work = dataclasses.replace(work, requests=with_beginnings(self.folder, work.arm, work.requests, too_short))
        batches: Generator[Iterable[Row], None, None]
        if isinstance(model := work.arm.models, ServedModel):
            wanted = self.config.reads("logprobs", "answer_prob") or self.config.may_read("logprobs")
            batches = ask(work, model, wanted and "logprobs" in model.columns_given, console)
        else:
            batches = generate(work, console)
        with contextlib.closing(batches):
            self.folder.store(work.arm.key, batches)

    def rows_left(self) -> int:
        self.folder.refresh()
        inventories = [take_inventory(self.folder, arm, ()) for arm in self.study.generating]
        return sum(work.size for work in self._missing_work(inventories, WHOLE))

    def _claim(self) -> None:
        """Claim the folder before the stored rows are listed, so that no other config's rows can arrive unseen.

        A cell that is redone keeps its old recipe for as long as it has its old rows.
        """
        previous, arms = self.folder.previous_manifest(), self.study.arms
        staying = {cell: recipe for cell, recipe in self.recipes.items() if cell not in self.redone}
        claimed = record(self.manifest, previous, staying)
        claimed["claim"] = claim_of(self.manifest, self.recipes, self.redone)
        self.claim(claimed, cell_table(arms), prompt_rows(arms))

    def _missing_work(self, inventories: Sequence[Inventory], shard: Shard) -> list[Work]:
        waiting = self.folder.pending_rows()
        return [
            Work.of(arm, inventory.usable | waiting.get((arm.checkpoint.name, arm.variant), set()), shard)
            for arm, inventory in zip(self.study.generating, inventories, strict=True)
        ]

    def _text_group(self, arm: Arm) -> TextGroup:
        prompts = prompts_for_metrics(arm, self.config.names_answers)
        choices = {prompt_id: truth.choices for prompt_id, truth in arm.truths.items()}
        forced = ForcedTexts(arm.prompts, choices, self.study.rule_versions, self.config.seed, arm.models.helpers)
        cells = {cell.label: cell for cell in arm.models.cells}
        return TextGroup(arm.checkpoint, arm.variant, prompts, cells, forced, self.config.needs_text)
