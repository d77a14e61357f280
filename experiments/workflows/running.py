"""Runs or resumes an experiment. `run` is the pipeline, from a config to stored rows and on to their metrics."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from rich.console import Console

import analysis
from analysis.runs.files import Place, as_path
from analysis.runs.folder import RunFolder
from analysis.runs.schema import METRIC_COLUMNS, TASKS
from analysis.runs.tasks import stacked
from experiments.errors import ExperimentError
from experiments.measuring.evaluator import do_by_model
from experiments.planning.planner import Work
from experiments.planning.shards import WHOLE, Shard
from experiments.progress import stderr
from experiments.settings.config import Config
from experiments.settings.config_files import to_yaml
from experiments.settings.suite import Suite
from experiments.storage.writer import RunWriter
from experiments.workflows.task_run import TaskRun, prepare_tasks


@dataclasses.dataclass(frozen=True)
class RunResult:
    folder: Path
    metrics: pd.DataFrame
    """The content of `metrics.csv`, with a column `task` if there are tasks. It is empty until all shards are done."""
    new_rows: int
    """How many continuations this call generated."""


def run(
    config: Config | Suite,
    out: Place,
    *,
    shard: str | None = None,
    report: bool = True,
    quiet: bool = False,
    redo: str | Iterable[str] = (),
) -> RunResult:
    """Generate whatever the folder `out` lacks of `config`, measure it, and report. Progress goes to standard error.

    `out` may be an fsspec URL. With `shard`, such as "0/4", or under `jax.distributed`, this process generates its
    share of the rows, and measures only if it is the last to end. `redo` discards and makes anew the cells whose
    label holds that text, or one of those texts.
    """
    console, share = stderr(quiet), Shard.of(shard)

    # All that can be refused without the weights is refused here, for all tasks, before anything is written.
    tasks = prepare_tasks(config, out, [redo] if isinstance(redo, str) else list(redo or ()))
    if share != WHOLE and any(task.redone for task in tasks):
        raise ExperimentError("--redo takes one process, since a later shard would discard what the others had made")
    for task in tasks:
        task.announce(console)
        task.refuse_oversized()
    for task in tasks:
        task.describe()

    with contextlib.ExitStack() as opened:
        if isinstance(config, Suite):
            suite = RunWriter(out, TASKS)
            opened.enter_context(suite.opened(console.print, share))
            if suite.previous_manifest() is None:  # its tasks' folders must never be there without it
                suite.begin_tasks(list(config.tasks), to_yaml(config))
        for task in tasks:
            opened.enter_context(task.folder.opened(console.print, share))
            task.refuse_stale()
        if isinstance(config, Suite):
            suite.begin_tasks(list(config.tasks), to_yaml(config))

        works = {task.name: task.begin(share, console) for task in tasks}
        _generate(tasks, works, share, console)
        new_rows = sum(work.rows for of_task in works.values() for work in of_task)
        if share != WHOLE and (left := sum(task.rows_left() for task in tasks)):
            console.print(f"Shard {share} is done. Other shards have {left:,} rows left, and the last one measures.")
            return RunResult(as_path(out), pd.DataFrame(columns=METRIC_COLUMNS), new_rows)

        for task in tasks:
            task.folder.replace(task.redone, task.recipes)
        jobs = (job for task in tasks for job in task.study.evaluator.model_jobs(task.folder, task.groups, console))
        do_by_model(jobs, tasks[0].study.loader)
        metrics = stacked({task.name: task.measure(console) for task in tasks})
        if report:
            analysis.report(out)
    return RunResult(as_path(out), metrics, new_rows)


def load_run(folder: Place) -> RunResult:
    """What `run` or `score` returned for a finished folder, with `new_rows` at 0. No model or plug-in is loaded."""
    opened = RunFolder(folder)
    tasks = {name: RunFolder(opened.path / name) for name in opened.manifest().get("tasks", ())} or {"": opened}
    return RunResult(opened.path, stacked({name: task.estimates()[METRIC_COLUMNS] for name, task in tasks.items()}), 0)


def _generate(tasks: Sequence[TaskRun], works: Mapping[str, list[Work]], shard: Shard, console: Console) -> None:
    """Go model by model through all tasks, so that each model is loaded once."""
    for model in dict.fromkeys(arm.checkpoint for task in tasks for arm in task.study.arms):
        for task in tasks:
            for work in (work for work in works[task.name] if work.arm.checkpoint is model):
                task.generate(work, console)
        for task in tasks if shard == WHOLE else ():  # of several shards, the last does this
            for author, force in task.study.evaluator.forcing_jobs(task.folder, task.groups, console):
                if author is model:
                    force()
