"""`decodelab run --dry-run`."""

from collections.abc import Iterator, Sequence

from analysis.runs.files import Place
from experiments.planning.batches import cost
from experiments.planning.capacity import refuse_oversized
from experiments.settings.config import Config
from experiments.storage.inventory import take_inventory
from experiments.storage.recipes import recipes_of
from experiments.storage.staleness import cells_to_redo, refuse_stale
from experiments.storage.writer import RunWriter
from experiments.workflows.description import describe_generation
from experiments.workflows.study import Study
from lm.devices.placement import device_memory


def dry_run(config: Config, out: Place, redo: Sequence[str] = ()) -> Iterator[str]:
    """Describe what `run` would do, line by line, and then refuse it if it would not fit the memory.

    Nothing is written, and no weights are fetched.
    """
    folder = RunWriter(out)
    study = Study.prepare(config, folder.previous_manifest())
    cells, redone = study.arms[0].models.cells, cells_to_redo(study.arms, redo)
    description = describe_generation(config, study.arms, study.started, weights=False)
    refuse_stale(folder, description, study.arms, recipes_of(study.arms, description, study.rule_versions), redone)
    yield f"{len(cells):,} cells:"
    yield from (f"  {cell}" for cell in cells)
    all_peaks = []
    for planner in study.planners:
        arm = planner.arm
        inventory = take_inventory(folder, arm, redone)
        work = planner.work(inventory.usable, replacement="any" if inventory.redone or inventory.too_short else None)
        sizes = [block.shape[0] * cost(batch) for block in work.blocks for batch in block.batches]
        peaks = study.peaks(planner, work)
        all_peaks += peaks
        most = max((peak.need.total for peak in peaks), default=0)
        yield f"{arm}: {arm.summary}"
        yield f"  rows: {work.rows:,} to generate, of {len(arm.prompts) * len(cells) * config.samples:,}"
        if inventory.redone:
            yield f"  discarded: {inventory.redone:,} stored rows"
        yield f"  batches: {len(sizes):,}, of up to {max(sizes, default=0):,} rows"
        yield f"  tokens: at most {work.rows * config.max_new_tokens:,}"
        yield f"  memory: about {most / 1e9:,.2f} GB of the {device_memory() / 1e9:,.2f} GB that a device has"
        yield from (f"    {peak}" for peak in peaks)
    refuse_oversized(all_peaks)
