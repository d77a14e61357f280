"""`decodelab run --dry-run`."""

from collections.abc import Generator, Iterator, Sequence

from analysis.runs.files import Place
from experiments.planning.capacity import Peak, refuse_oversized
from experiments.planning.planner import Work
from experiments.settings.config import Config
from experiments.settings.suite import Suite, tasks_of
from experiments.storage.inventory import take_inventory
from experiments.workflows.from_models import FromModels
from experiments.workflows.tuning import Plan
from lm.devices.placement import device_memory


def dry_run(config: Config | Suite, out: Place, redo: Sequence[str] = ()) -> Iterator[str]:
    """Describe what `run` would do, line by line, and then refuse it if it would not fit the memory.

    Nothing is written, and no weights are fetched.
    """
    plan, peaks = Plan(config, out, redo), list[Peak]()
    trials = {trial.name: trial for trial in plan.trials}
    tasks = [trials.get(task.name, task) for task in plan.tasks]
    for task in tasks:
        task.describe_rows(weights=False)
        task.refuse_conflicts()
    for task in tasks:
        peaks += yield from _describe(task)
    yield from plan.remarks()
    for trial, task in plan.pairs:
        methods = len(tasks_of(config)[trial.name].settings_to_try)
        rows = sum(len(arm.prompts) for arm in task.study.generating) * methods * task.config.samples
        yield f"  rows: at most {rows:,} more, and tokens: at most {rows * task.config.max_new_tokens:,}"
    refuse_oversized(peaks)


def _describe(task: FromModels) -> Generator[str, None, list[Peak]]:
    config, study, folder, redone = task.config, task.study, task.folder, task.redone
    cells, all_peaks = study.arms[0].models.cells, []
    yield f"{study.arms[0].tag}{len(cells):,} cells:"
    yield from (f"  {cell}" for cell in cells)
    for arm in () if study.generating else study.arms:
        yield f"{arm}: {arm.summary}"
        yield "  rows: none, since the metrics force given text through the rules"
        all_peaks += study.measuring_peaks(arm)
    for arm in study.generating:
        inventory = take_inventory(folder, arm, redone)
        peaks = study.peaks(work := Work.of(arm, inventory.usable))
        all_peaks += peaks
        most = max((peak.need.total for peak in peaks), default=0)
        yield f"{arm}: {arm.summary}"
        yield f"  rows: {work.rows:,} to generate, of {len(arm.prompts) * len(cells) * config.samples:,}"
        if inventory.redone:
            yield f"  discarded: {inventory.redone:,} stored rows"
        yield f"  tokens: at most {work.rows * config.max_new_tokens:,}"
        if arm.is_served:
            sent = sum(len(request.tokens) * len(request.copies) for request in work.requests)
            yield f"  requests: {work.rows:,}, whose prompts have {sent:,} tokens"
        if study.evaluator.judge:
            yield f"  requests to the judge: at most {2 * len(arm.prompts) * len(cells) * config.samples:,}"
        if arm.is_served and not peaks:
            continue
        yield f"  memory: about {most / 1e9:,.2f} GB of the {device_memory() / 1e9:,.2f} GB that a device has"
        yield from (f"    {peak}" for peak in peaks)
    return all_peaks
