"""Runs or resumes an experiment. `run` is the pipeline, from a config to stored rows and on to their metrics."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
from rich.console import Console

import analysis
from analysis.runs.files import Place, as_path
from analysis.runs.folder import RunFolder
from analysis.runs.schema import METRIC_COLUMNS, TASKS
from analysis.runs.tasks import stacked
from analysis.runs.texts import texts_of_run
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
from experiments.workflows.task import RowJob, Task
from experiments.workflows.tuning import Plan


@dataclasses.dataclass(frozen=True)
class RunResult:
    folder: Path
    metrics: pd.DataFrame
    """The content of `metrics.csv`, with a column `task` if there are tasks. It is empty until all shards are done."""
    new_rows: int
    """How many continuations this call generated."""

    @functools.cached_property
    def texts(self) -> pd.DataFrame:
        """Every text, with its prompt, its cell's parameters, its verdict and its own values of the metrics."""
        return stacked({name: texts_of_run(folder) for name, folder in _folders(self.folder).items()})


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
    console, share, new_rows = stderr(quiet), Shard.of(shard), 0
    patterns = [redo] if isinstance(redo, str) else list(redo or ())
    tasks: Sequence[Task]
    if isinstance(config, ScoreConfig):
        if patterns or share != WHOLE:
            raise ExperimentError("this config scores given text, so there is no generation to divide or redo")
        tasks = [FromFiles(config, out)]
    else:
        if patterns and share != WHOLE:
            raise ExperimentError("--redo takes one process, since a later shard would discard what the others made")
        plan = Plan(config, out, patterns)
        if plan.trials:
            for remark in plan.remarks():
                console.print(remark)
            plan.check()
            _check(plan.trials, console)
            plan.reserve()
            new_rows, metrics = _carry_out(plan.trials, None, share, console)
            if metrics.empty:
                console.print("Once they are all done, start the shards again to run the chosen settings.")
                return RunResult(as_path(out), metrics, new_rows)
        tasks = plan.chosen()

    for task in tasks:
        task.tell_of_measuring(console)
    _check(tasks, console)
    suite = (config, RunWriter(out, TASKS)) if isinstance(config, Suite) else None
    rows, metrics = _carry_out(tasks, suite, share, console, out if report else None)
    return RunResult(as_path(out), metrics, new_rows + rows)


def load_run(folder: Place) -> RunResult:
    """What `run` or `score` returned for a finished folder, with `new_rows` at 0. No model or plug-in is loaded."""
    metrics = stacked({name: task.estimates()[METRIC_COLUMNS] for name, task in _folders(folder).items()})
    return RunResult(as_path(folder), metrics, 0)


def _folders(folder: Place) -> dict[str, RunFolder]:
    opened = RunFolder(folder)
    return {name: RunFolder(opened.path / name) for name in opened.manifest().get("tasks", ())} or {"": opened}


def _check(tasks: Sequence[Task], console: Console) -> None:
    """All that can be refused without loading weights is refused here, for all tasks, before anything is written."""
    for task in tasks:
        task.announce(console)
    for task in tasks:
        task.describe()


def _carry_out(
    tasks: Sequence[Task],
    suite: tuple[Suite, RunWriter] | None,
    shard: Shard,
    console: Console,
    report_of: Place | None = None,
) -> tuple[int, pd.DataFrame]:
    """How many rows are new, and the metrics. There are none of those while other shards have rows left."""
    with contextlib.ExitStack() as opened:
        if suite:
            opened.enter_context(suite[1].opened(console.print, shard))
            if suite[1].previous_manifest() is None:  # its tasks' folders must never be there without it
                suite[1].begin_tasks(list(suite[0].tasks), to_yaml(suite[0]))
        for task in tasks:
            opened.enter_context(task.folder.opened(console.print, shard))
            task.refuse_conflicts()
        if suite:
            tables = [task.choice.table for task in tasks if task.choice]
            suite[1].begin_tasks(list(suite[0].tasks), to_yaml(suite[0]), pd.concat(tables) if tables else None)

        jobs = [job for task in tasks for job in task.begin(shard, console)]
        if new_rows := sum(job.new_texts for job in jobs):  # a faulty judge or scorer must not show only afterwards
            for judge in dict.fromkeys(filter(None, (task.evaluator.judge for task in tasks))):
                Client(judge).check()
            for task in tasks:
                task.evaluator.rehearse()
        _store_rows(tasks, jobs, shard, console)
        if shard != WHOLE and (left := sum(task.rows_left() for task in tasks)):
            console.print(f"Shard {shard} is done. Other shards have {left:,} rows left, and the last one measures.")
            return new_rows, pd.DataFrame(columns=METRIC_COLUMNS)

        for task in tasks:
            task.rows_are_stored()
        measuring = (job for task in tasks for job in task.evaluator.model_jobs(task.folder, task.groups, console))
        do_by_model(measuring, tasks[0].evaluator.loader)
        metrics = stacked({task.name: task.measure(console) for task in tasks})
        if report_of is not None:
            analysis.report(report_of)
    return new_rows, metrics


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
