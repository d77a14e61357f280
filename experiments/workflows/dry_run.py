"""`decodelab run --dry-run`."""

from collections.abc import Iterator

from analysis.runs.files import Place
from experiments.planning.batches import cost
from experiments.planning.capacity import refuse_oversized
from experiments.settings.config import Config
from experiments.storage import manifest
from experiments.storage.staleness import refuse_stale
from experiments.storage.writer import RunWriter
from experiments.workflows.description import describe_generation
from experiments.workflows.study import Study
from lm.devices.placement import device_memory


def dry_run(config: Config, out: Place) -> Iterator[str]:
    """Describe what `run` would do, line by line, and then refuse it if it would not fit the memory.

    Nothing is written, and no weights are fetched.
    """
    folder, cells = RunWriter(out), config.cells
    now = manifest.started(folder.previous_manifest())
    study = Study.prepare(config, now)
    refuse_stale(folder, describe_generation(config, study.arms, now, weights=False), study.arms)
    yield f"{len(cells):,} cells:"
    yield from (f"  {cell}" for cell in cells)
    all_peaks = []
    for planner in study.planners:
        arm = planner.arm
        work = planner.work(folder.stored(**arm.key))
        sizes = [block.shape[0] * cost(batch) for block in work.blocks for batch in block.batches]
        peaks = study.peaks(planner, work)
        all_peaks += peaks
        most = max((peak.need.total for peak in peaks), default=0)
        yield f"{arm}: {arm.summary}"
        yield f"  rows: {work.rows:,} to generate, of {len(arm.prompts) * len(cells) * config.samples:,}"
        yield f"  batches: {len(sizes):,}, of up to {max(sizes, default=0):,} rows"
        yield f"  tokens: at most {work.rows * config.max_new_tokens:,}"
        yield f"  memory: about {most / 1e9:,.2f} GB of the {device_memory() / 1e9:,.2f} GB that a device has"
        yield from (f"    {peak}" for peak in peaks)
    refuse_oversized(all_peaks)
