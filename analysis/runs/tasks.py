"""Sorts run folders by task. Each task has results of its own, so that nothing is ranked or pooled across tasks."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.keys import ARM
from analysis.runs import schema
from analysis.runs.display import Display
from analysis.runs.files import Place, as_path
from analysis.runs.folder import RunFolder
from analysis.runs.results import Folders, Results, Run

ByTask = Mapping[str, Results]
"""Where there are no tasks, the one name is empty."""


def open_runs(folders: Folders) -> dict[str, list[Run]]:
    """A folder of tasks stands for all of them. Beside tasks, any other run is a task of its own name."""
    paths = paths_of(folders)
    manifests = [RunFolder(path).manifest() for path in paths]
    for path, manifest in zip(paths, manifests, strict=True):
        _refuse_unchosen(path, manifest)
    is_suite = [manifest.get("kind") == schema.TASKS for manifest in manifests]
    if not any(is_suite) and len({path.name for path in paths if _is_a_task(path)}) < 2:
        return {"": list(map(Run, _distinct_names(paths), map(RunFolder, paths), manifests))}
    owners = [path.parent if _is_a_task(path) else path for path in paths]
    distinct = list(dict.fromkeys(owners))
    names = dict(zip(distinct, _distinct_names(distinct), strict=True))
    runs: dict[str, dict[Path, Run]] = collections.defaultdict(dict)
    for path, owner, manifest in zip(paths, owners, manifests, strict=True):
        for task in [path / name for name in manifest.get("tasks", ())] or [path]:
            if not (task / schema.MANIFEST).exists():
                raise AnalysisError(f"{task} has not begun. Resume it: decodelab run {path / schema.CONFIG}")
            runs[task.name][task] = Run(names[owner], RunFolder(task), RunFolder(task).manifest())
            _refuse_unchosen(path, runs[task.name][task].manifest)
    return {name: list(of_task.values()) for name, of_task in runs.items()}


def load_results(folders: Folders, display: Place | None = None) -> dict[str, Results]:
    """As the file `display` picks and names them, or else the folders' own."""
    paths = paths_of(folders)
    by_task = open_runs(paths).items()
    tasks = {name: Results.of(runs, [run.folder.estimates() for run in runs]) for name, runs in by_task}
    return displayed(tasks, Display.find(display, paths))


def displayed(tasks: ByTask, display: Display) -> dict[str, Results]:
    """A task without any of the rows or the columns is left out."""
    if not (display.file and tasks):
        return dict(tasks)
    cells, estimates = (
        pd.concat(getattr(results, part) for results in tasks.values()) for part in ("cells", "estimates")
    )
    others = [*tasks, *cells.columns, *pd.unique(cells[["run", *ARM, "family"]].to_numpy().ravel())]
    metrics = list(pd.unique(estimates[["metric", "measure"]].to_numpy().ravel()))
    display, warnings = display.resolved(list(cells["strategy"].unique()), metrics, list(map(str, others)))
    shown = {name: picked for name, results in tasks.items() if (picked := results.displayed(display, warnings))}
    if not shown:
        raise AnalysisError(f"{display.file}: none of its rows has a value in any of its columns")
    return shown


def having(tasks: ByTask, metrics: Iterable[str] | None) -> dict[str, Results]:
    """Each task with those of `metrics` that it has. A task without any is left out."""
    if not (names := [metrics] if isinstance(metrics, str) else list(metrics or ())):
        return dict(tasks)
    refuse_unknown_metrics(tasks, names)
    found = {task: [name for name in names if results.has(name)] for task, results in tasks.items()}
    return {task: tasks[task].only(of_task) for task, of_task in found.items() if of_task}


def refuse_unknown_metrics(tasks: ByTask, names: Iterable[str]) -> None:
    if absent := [name for name in names if not any(results.has(name) for results in tasks.values())]:
        measures = [measure for results in tasks.values() for measure in results.measures]
        raise AnalysisError(f"{unknown('metric', absent[0], measures)}. To add one, run again with it")


def stacked(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The tasks' tables under each other, with a first column `task`."""
    if list(frames) == [""]:
        return frames[""]
    filled = {name: frame for name, frame in frames.items() if not frame.empty} or frames
    return pd.concat(filled, names=["task"]).reset_index("task").reset_index(drop=True)


def tagged(task: str, lines: Iterable[str]) -> list[str]:
    """Notes or warnings, with their task's name if it has one."""
    return [f"{task}: {line}" if task else line for line in lines]


def paths_of(folders: Folders) -> list[Path]:
    given = folders if isinstance(folders, Iterable) and not isinstance(folders, str) else [folders]
    if not (paths := list(dict.fromkeys(as_path(folder).resolve() for folder in given))):
        raise AnalysisError("give one or more run folders")
    return paths


def _refuse_unchosen(path: Path, manifest: schema.Manifest) -> None:
    if manifest.get("is_choosing"):
        raise AnalysisError(f"{path} has not chosen its settings yet. Resume it: decodelab run {path / schema.CONFIG}")


def _is_a_task(path: Path) -> bool:
    try:
        return path.name in RunFolder(path.parent).manifest().get("tasks", ())
    except (AnalysisError, OSError):  # the folder above is none of ours
        return False


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """A run is named by its folder, with as many parents as tell it from the others."""
    depth = 1
    while True:
        names = ["/".join(path.as_posix().split("/")[-depth:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
        depth += 1
