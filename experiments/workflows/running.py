"""Runs or resumes an experiment. `run` is the pipeline, from a config to stored rows and on to their metrics."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
from rich.console import Console

import analysis
from analysis.runs.files import Place, as_path
from analysis.runs.folder import RunFolder
from analysis.runs.schema import METRIC_COLUMNS, TASKS
from analysis.runs.tasks import stacked
from analysis.scorers.scorer import release
from experiments.errors import ExperimentError
from experiments.measuring.evaluator import do_by_model
from experiments.planning.shards import WHOLE, Shard
from experiments.progress import stderr
from experiments.servers.client import Client
from experiments.settings.config import Config
from experiments.settings.config_files import to_yaml
from experiments.settings.score_config import ScoreConfig
from experiments.settings.suite import Suite
from experiments.storage.writer import RunWriter
from experiments.workflows.from_files import FromFiles
from experiments.workflows.from_models import prepare_tasks
from experiments.workflows.task import RowJob, Task


@dataclasses.dataclass(frozen=True)
class RunResult:
    folder: Path
    metrics: pd.DataFrame
    """The content of `metrics.csv`, with a column `task` if there are tasks. It is empty until all shards are done."""
    new_rows: int
    """How many continuations this call generated."""


def run(
    config: Config | Suite | ScoreConfig,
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
    tasks = _tasks(config, out, share, [redo] if isinstance(redo, str) else list(redo or ()))
    for task in tasks:
        task.tell_of_measuring(console)
        task.announce(console)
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
            task.refuse_conflicts()
        if isinstance(config, Suite):
            suite.begin_tasks(list(config.tasks), to_yaml(config))

        jobs = [job for task in tasks for job in task.begin(share, console)]
        if any(job.new_texts for job in jobs):  # a faulty judge or scorer must not show only afterwards
            for judge in dict.fromkeys(filter(None, (task.evaluator.judge for task in tasks))):
                Client(judge).check()
            for task in tasks:
                task.evaluator.rehearse()
        _store_rows(tasks, jobs, share, console)
        new_rows = sum(job.new_texts for job in jobs)
        if share != WHOLE and (left := sum(task.rows_left() for task in tasks)):
            console.print(f"Shard {share} is done. Other shards have {left:,} rows left, and the last one measures.")
            return RunResult(as_path(out), pd.DataFrame(columns=METRIC_COLUMNS), new_rows)

        for task in tasks:
            task.rows_are_stored()
        measuring = (job for task in tasks for job in task.evaluator.model_jobs(task.folder, task.groups, console))
        do_by_model(measuring, tasks[0].evaluator.loader)
        metrics = stacked({task.name: task.measure(console) for task in tasks})
        if report:
            analysis.report(out)
    return RunResult(as_path(out), metrics, new_rows)


def load_run(folder: Place) -> RunResult:
    """What `run` or `score` returned for a finished folder, with `new_rows` at 0. No model or plug-in is loaded."""
    opened = RunFolder(folder)
    tasks = {name: RunFolder(opened.path / name) for name in opened.manifest().get("tasks", ())} or {"": opened}
    return RunResult(opened.path, stacked({name: task.estimates()[METRIC_COLUMNS] for name, task in tasks.items()}), 0)


def _tasks(config: Config | Suite | ScoreConfig, out: Place, shard: Shard, redo: Sequence[str]) -> Sequence[Task]:
    if isinstance(config, ScoreConfig):
        if redo or shard != WHOLE:
            raise ExperimentError("this config scores given text, so there is no generation to divide or redo")
        return [FromFiles(config, out)]
    if redo and shard != WHOLE:
        raise ExperimentError("--redo takes one process, since a later shard would discard what the others had made")
    return prepare_tasks(config, out, redo)


def _store_rows(tasks: Sequence[Task], jobs: Sequence[RowJob], shard: Shard, console: Console) -> None:
    """Go model by model through all tasks, so that each model is loaded once."""
    forcing = [job for task in tasks for job in task.evaluator.forcing_jobs(task.folder, task.groups, console)]
    for model in dict.fromkeys(group.author for task in tasks for group in task.groups):
        for job in (job for job in jobs if job.author is model):
            try:
                job.do()
            finally:
                release()  # of a reward's scorer
        for author, force in forcing if shard == WHOLE else ():  # of several shards, the last does this
            if author is model:
                force()
