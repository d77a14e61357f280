"""Plans a config's tasks. One with `tune` tries its settings on some prompts, and reports the chosen on the others."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from analysis.comparing.ties import distances
from analysis.keys import HUMAN
from analysis.runs.files import Place, as_path
from analysis.runs.results import Results, Run
from analysis.runs.schema import DEV, TASKS, Tuning
from experiments.errors import ExperimentError
from experiments.settings.config import Config
from experiments.settings.config_files import to_yaml
from experiments.settings.suite import Suite, tasks_of
from experiments.storage.staleness import cell_labels, refuse_unmatched
from experiments.storage.writer import RunWriter
from experiments.workflows.from_models import FromModels, Part, prepare_tasks
from experiments.workflows.task import Choice


class Plan:
    """Making one checks every task, with all settings on the reported prompts. Nothing is written."""

    def __init__(self, config: Config | Suite, out: Place, redo: Sequence[str]) -> None:
        self._configs, self._redo = tasks_of(config), redo
        self._config, self._top = config, RunWriter(out, TASKS if isinstance(config, Suite) else "run")
        self._top.previous_manifest()  # refuses a folder that is not ours
        folders = {name: as_path(out) / name if name else as_path(out) for name in self._configs}
        tuned = {name: own for name, own in self._configs.items() if own.tune}
        self._parts = {name: Part(_reported(own, own.cells), folders[name]) for name, own in self._configs.items()}
        self.tasks = prepare_tasks(self._parts, redo)
        refuse_unmatched(redo, [label for task in self.tasks for label in cell_labels(task.study.arms).values()])
        self.trials = prepare_tasks({name: Part(_trial(own), folders[name] / DEV) for name, own in tuned.items()}, redo)
        """The runs in `dev/`, which must be finished before `chosen` is called."""
        for trial, task in self.pairs:
            for folder in (self._top, task.folder):
                folder.refuse_other_tuning_table()
            _refuse_overlap(trial, task)

    @property
    def pairs(self) -> list[tuple[FromModels, FromModels]]:
        """Each trial, with its task."""
        return [(trial, task) for trial in self.trials for task in self.tasks if task.name == trial.name]

    def remarks(self) -> Iterator[str]:
        for trial, task in self.pairs:
            config, tag = self._configs[trial.name], trial.study.arms[0].tag
            counts = {method: len(cells) for method, cells in config.settings_to_try.items()}
            budget = (config.tune and config.tune.budget) or max(counts.values())
            chooses, reports = (len(own.study.arms[0].prompts) for own in (trial, task))
            yield (
                f"{tag}{config.tuned_by[0]} on {chooses:,} prompts chooses among up to {budget:,} settings of each "
                f"method. The chosen ones then run on {reports:,} other prompts."
            )
            for method, count in counts.items():
                if count < budget:
                    yield f"{tag}{method} has only {count:,} of the {budget:,} settings that its budget allows."

    def check(self) -> None:
        """What would otherwise show only after the trials."""
        for task in self.tasks:
            task.refuse_oversized()
            task.describe()
            if not self._configs[task.name].tune:
                task.refuse_conflicts()

    def reserve(self) -> None:
        self._top.reserve(to_yaml(self._config))
        for _, task in self.pairs:
            task.folder.reserve(to_yaml(self._configs[task.name]))

    def chosen(self) -> list[FromModels]:
        """The tasks, where each model has only the settings that it chose."""
        if not self.trials:
            return self.tasks
        parts, tables = dict(self._parts), {}
        for trial in self.trials:
            config = self._configs[trial.name]
            table = tables[trial.name] = _ranked(config, trial)
            winners = table[table["chosen"]]
            places = list(winners["place"].unique())
            picks = [list(map(places.index, own)) for _, own in winners.groupby("model", sort=False)["place"]]
            cells = list(config.cells)
            parts[trial.name] = Part(_reported(config, [cells[x] for x in places]), parts[trial.name].folder, picks)
        tasks = prepare_tasks(parts, self._redo)
        for task in (task for task in tasks if task.name in tables):
            task.choice = _choice(self._configs[task.name], task, tables[task.name])
        return tasks


def _reported(config: Config, cells: Any) -> Config:
    if not config.tune:
        return config
    data, dev = config.data, config.tune.dev
    rest = data.model_dump() | {"offset": data.offset + dev, "limit": data.limit and data.limit - dev}
    by = [] if config.tuned_by[0] in config.chosen_metrics else [config.tuned_by[0]]
    return config.changed(tune=None, strategies=[x.label for x in cells], data=rest, metrics=[*by, *config.metrics])


def _trial(config: Config) -> Config:
    """Of the metrics that ask a judge or a learned scorer, it has only the one that chooses."""
    assert config.tune
    cheap = [name for name, own in config.chosen_metrics.items() if not (own.scorer or "preference" in own.reads)]
    return config.changed(
        tune=None,
        published=None,
        strategies=[cell.label for cell in config.cells],
        data=config.data.model_dump() | {"limit": config.tune.dev},
        metrics=[config.tuned_by[0], *cheap],
    )


def _refuse_overlap(trial: FromModels, task: FromModels) -> None:
    """Variants choose together, so each must pass over the same documents."""
    choosing = {(arm.checkpoint.name, prompt.prompt_id) for arm in trial.study.arms for prompt in arm.prompts}
    for arm in task.study.arms:
        if both := [prompt.prompt_id for prompt in arm.prompts if (arm.checkpoint.name, prompt.prompt_id) in choosing]:
            raise ExperimentError(
                f"{arm}: record {both[0]} would choose in one variant and be reported in another, since the variants "
                "drop different documents. Remove those from the source"
            )


def _ranked(config: Config, trial: FromModels) -> pd.DataFrame:
    """A row for each model, method and setting. Over variants it takes the mean, and of equal settings the first."""
    by, metric = config.tuned_by
    results = Results.of([Run(DEV, trial.folder, trial.folder.manifest())], [trial.folder.estimates()])
    rows = results.estimates[(results.estimates["metric"] == by) & (results.estimates["strategy"] != HUMAN)]
    rows = rows.dropna(subset="value").drop_duplicates(["model", "variant", "strategy"])  # under the first scorer
    by_direction = -metric.direction * rows["value"] if metric.direction else float("nan")
    means = rows.assign(loss=distances(results, rows).fillna(by_direction)).groupby(["model", "strategy"])
    found, places = means[["value", "loss"]].mean(), {cell: place for place, cell in enumerate(config.cells)}
    labels = {arm.checkpoint.name: [cell.label for cell in arm.models.cells] for arm in trial.study.arms}
    table = pd.DataFrame(
        {"task": trial.name, "model": model, "method": method, "strategy": own[places[cell]], "place": places[cell]}
        for model, own in labels.items()
        for method, cells in config.settings_to_try.items()
        for cell in cells
    ).join(found, on=["model", "strategy"])
    table["chosen"] = False
    for (model, method), losses in table.groupby(["model", "method"], sort=False)["loss"]:
        if len(losses) > 1 and losses.isna().all():
            raise ExperimentError(
                f"no setting of {method!s} has a value of {by} with {model!s}, so none can be chosen. "
                f"decodelab table {trial.folder.path} says why"
            )
        table.loc[losses.fillna(float("inf")).idxmin(), "chosen"] = True
    return table


def _choice(config: Config, task: FromModels, table: pd.DataFrame) -> Choice:
    """This folder may call a local model, also one inside a label, by another name than `dev/` does."""
    assert config.tune
    arms, chosen = task.study.arms[:: len(config.variants)], {}
    for arm, (_, winners) in zip(arms, table[table["chosen"]].groupby("model", sort=False), strict=True):
        labels = dict(zip(winners["place"].unique(), (cell.label for cell in arm.models.cells), strict=True))
        chosen[arm.checkpoint.name] = dict(zip(winners["method"], winners["place"].map(labels), strict=True))
    tried = {method: len(cells) for method, cells in config.settings_to_try.items()}
    best = table[table["loss"] == table.groupby(["model", "method"])["loss"].transform("min")]
    tied = list(best["method"][best.duplicated(["model", "method"])].unique())
    dev, budget = config.tune.dev, config.tune.budget
    record = Tuning(dev=dev, by=config.tuned_by[0], budget=budget, tried=tried, tied=tied, chosen=chosen)
    return Choice(config, record, table[["task", "model", "method", "strategy", "value", "chosen"]])
