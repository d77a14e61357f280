"""The measurements of one or more runs, side by side."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.errors import AnalysisError, unknown
from analysis.keys import ARM, CELL, HUMAN, KEY
from analysis.runs.comparability import ALIKE, DEPENDS_ON_N, warnings_about
from analysis.runs.display import Display, spelled_among
from analysis.runs.files import Place
from analysis.runs.folder import RunFolder, as_in_csv
from analysis.runs.pairing import common_numbers, digest_of, prompts_of_cells, renumbered
from analysis.runs.schema import Manifest

Folders = Place | Iterable[Place]

COUNTS = {"no_answer": "No answer", "cut_off": "Cut off"}
"""The columns that count a cell's texts on a task, with their headings."""
WITHOUT_A_BEST_END = {"perplexity": "likelier", "coherence": "likelier", "cost": "cheaper", "reward_calls": "cheaper"}
"""What their direction means. The likeliest text loops, and the cheapest is empty."""
_YOUNGER_COLUMNS = dict.fromkeys([*COUNTS, "sample_mean", "sample_sd"], math.nan) | {"summary": "", "by_k": "{}"}


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    manifest: Manifest

    @property
    def settings(self) -> pd.DataFrame:
        """If it was tuned, the `strategy` that each `model` chose for each `method`."""
        chosen = self.manifest["tuning"]["chosen"] if "tuning" in self.manifest else {}
        rows = [(model, label, method) for model, own in chosen.items() for method, label in own.items()]
        return pd.DataFrame(rows, columns=["model", "strategy", "method"], dtype=str)

    def by_method(self, rows: pd.DataFrame) -> pd.DataFrame:
        """In a tuned run, a method's name stands in the place of its strategy. Two methods may share one."""
        if "tuning" not in self.manifest:
            return rows
        named = rows.merge(self.settings.reset_index(names="_place"), how="left", on=["model", "strategy"])
        named["_arm"] = named.groupby(ARM, sort=False).ngroup()
        named = named.sort_values(["_arm", "_place"], na_position="first", kind="stable", ignore_index=True)
        return named.assign(strategy=named["method"].fillna(named["strategy"])).drop(
            columns=["method", "_place", "_arm"]
        )

    @property
    def files(self) -> str:
        """The names of those that were scored. Their texts are not the work of the model that measured them."""
        return ", ".join(str(file).replace("\\", "/").rpartition("/")[2] for file in self.manifest.get("files", ()))

    def published(self, estimates: pd.DataFrame) -> list[float]:
        """A paper's value for each estimate, or NaN. Of several scorers, it stands beside the model's own."""
        values = (self.manifest.get("published") or {}).get("values", {})
        firsts = ~estimates.duplicated([*CELL, "metric"])
        keys = zip(estimates["strategy"], estimates["metric"], firsts, strict=True)
        return [
            values.get(strategy, {}).get(metric, math.nan) if first else math.nan for strategy, metric, first in keys
        ]


@dataclasses.dataclass(frozen=True)
class Results:
    runs: Sequence[Run]
    estimates: pd.DataFrame
    """One row a cell and `measure`, which is the metric's name and, if that is another model, its scorer's."""
    cells: pd.DataFrame
    """Each cell's key, family and parameters."""
    display: Display = dataclasses.field(default_factory=Display)
    whole: "Results | None" = None
    """What these were picked from for display. Its human row is still the one to come close to."""
    display_warnings: Sequence[str] = ()
    numbers: Mapping[str, Mapping[int, int]] = dataclasses.field(default_factory=dict)
    """With several runs, each one's prompts in a count that all share."""

    @classmethod
    def of(cls, runs: Sequence[Run], estimates: Sequence[pd.DataFrame]) -> "Results":
        frames, folders = [], [run.folder for run in runs]
        numbers = dict(zip((run.name for run in runs), common_numbers(folders), strict=True)) if len(runs) > 1 else {}
        for run, frame in zip(runs, estimates, strict=True):
            cap = run.manifest["settings"].get("max_new_tokens", math.nan)
            younger = _YOUNGER_COLUMNS | {"is_exponential": frame["metric"] == "perplexity"}
            younger["span"] = frame["is_share"].map({True: 1, False: math.inf})
            frame = frame.assign(
                **{name: frame[name].fillna(usual) if name in frame else usual for name, usual in younger.items()}
            )
            # A user's metric with a direction is best at that end, wherever human text lies.
            is_directed = _names(frame).isin(list(run.manifest.get("plugins", ()))) & (frame["direction"] != 0)
            frame.loc[is_directed, "ideal"] = frame["direction"][is_directed] * math.inf
            frame = renumbered(frame, run.folder, numbers.get(run.name, {}))
            frames.append(run.by_method(frame.assign(run=run.name, cap=cap, published=run.published(frame))))
        rows = _with_measures(_without_repeated_humans(pd.concat(frames, ignore_index=True)))
        cells = pd.concat([_cells_of(run).assign(run=run.name) for run in runs]).set_index(KEY)
        keys = rows[KEY].drop_duplicates(ignore_index=True)
        return cls(runs, rows, keys.join(cells.reindex(as_in_csv(keys)).reset_index(drop=True)), numbers=numbers)

    @property
    def measures(self) -> list[str]:
        return list(self.estimates["measure"].unique())

    @functools.cached_property
    def varying(self) -> list[str]:
        """The key columns that a table needs to tell the cells apart."""
        keys = [key for key in CELL if key == "strategy" or self.cells[key].nunique() > 1]
        if all(run.files for run in self.runs):  # their model is only a tokenizer or a scorer
            keys = [key for key in keys if key != "model"]
        return ["run", *keys] if len(self.runs) > 1 else keys

    @functools.cached_property
    def rivals_share(self) -> list[str]:
        """The keys in which cells must agree to be ranked together. Runs are, if they only split up one study."""
        generated = self.estimates[self.estimates["strategy"] != HUMAN].drop_duplicates(KEY)
        prompts = {
            frozenset(map(tuple, of_run[["prompt_ids", "prompt_texts", "cap"]].fillna(0).to_numpy()))
            for _, of_run in generated.groupby("run")
        }
        graders = {
            str([run.manifest.get("measuring", {}).get(key) for key in ("grader", "answer_pattern")])
            for run in self.runs
        }
        are_apart = generated.duplicated(CELL).any() or len(prompts) > 1 or len(graders) > 1
        share_no_arm = len(self.runs) > 1 and generated.groupby(ARM)["run"].nunique().max() == 1
        return ["run", *ARM] if are_apart or share_no_arm else ARM

    @functools.cached_property
    def group_keys(self) -> list[str]:
        """The keys that tell one group of rivals from another."""
        return [key for key in self.varying if key in self.rivals_share]

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.cells.columns if name not in (*KEY, "family")]

    def label(self, cell: Any, keys: Sequence[str] | None = None) -> str:
        return ", ".join(self.labels(cell, self.varying if keys is None else keys))

    def labels(self, cell: Any, keys: Sequence[str]) -> tuple[str, ...]:
        files = self.run_of(cell).files if "model" in keys else ""
        return tuple(self.name(files if key == "model" and files else cell[key]) for key in keys)

    def run_of(self, cell: Any) -> Run:
        return next(run for run in self.runs if len(self.runs) == 1 or run.name == cell.get("run", run.name))

    @property
    def is_tuned(self) -> bool:
        return any("tuning" in run.manifest for run in self.runs)

    def setting(self, cell: Any) -> str:
        """The strategy under which a cell's rows are stored."""
        manifest = self.run_of(cell).manifest
        chosen = manifest["tuning"]["chosen"].get(cell["model"], {}) if "tuning" in manifest else {}
        return chosen.get(cell["strategy"], cell["strategy"])

    def with_settings(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For programs: in a table of cells, `strategy` is the label as it is stored, and `method` stands before it."""
        if not (self.is_tuned and set(KEY) <= set(frame)):
            return frame
        frame = frame.copy()
        frame.insert(list(frame).index("strategy"), "method", frame["strategy"])
        return frame.assign(strategy=list(map(self.setting, frame.to_dict("records"))))

    def brief_label(self, cell: Any) -> str:
        return self.label(cell, self.brief(self.varying))

    def brief(self, keys: Sequence[str]) -> list[str]:
        """For a figure, which has little room: where each run has one model or variant, the run stands for it."""
        return [key for key in keys if "run" not in keys or key not in self._fixed_by_run]

    @functools.cached_property
    def _fixed_by_run(self) -> list[str]:
        return [key for key in ARM if self.cells.groupby("run")[key].nunique().max() == 1]

    def name(self, label: str) -> str:
        return self.display.names.get(label, label)

    def displayed(self, display: Display, warnings: Sequence[str] = ()) -> "Results | None":
        """With the user's rows, columns and names. None if it has none of those rows or columns."""
        columns = [name for name in display.columns if self.has(name)]
        rows, cells = self.only(columns).estimates, self.cells
        if display.rows:
            place = {strategy: number for number, strategy in enumerate(display.rows)}
            cells = cells.assign(_place=cells["strategy"].map(place), _arm=cells.groupby(KEY[:-1], sort=False).ngroup())
            cells = cells.dropna(subset="_place").sort_values(["_arm", "_place"]).drop(columns=["_arm", "_place"])
            rows = pd.concat(cells[KEY].merge(of_one) for _, of_one in rows.groupby("measure", sort=False))
        if rows.empty or (display.columns and not columns):
            return None
        names = display.names
        headings = [
            names.get(measure) or (names[metric] + measure.removeprefix(metric) if metric in names else heading)
            for measure, metric, heading in rows[["measure", "metric", "heading"]].to_numpy()
        ]
        rows = rows.assign(heading=headings).reset_index(drop=True)
        return Results(self.runs, rows, cells.reset_index(drop=True), display, self, warnings, self.numbers)

    def has(self, metric: str) -> bool:
        return bool(self._called(metric).any())

    def _called(self, name: str) -> "pd.Series[bool]":
        """Which estimates are of that measure, or of that metric under any scorer and with any arguments."""
        rows = self.estimates
        label = spelled_among(name.replace('"', "'"), list(rows["metric"].unique()))
        return (rows["measure"] == name) | (rows["metric"] == label) | (_names(rows) == name)

    def only(self, metrics: Iterable[str] | None) -> "Results":
        """Keep some metrics, in that order. A metric's name stands for it under all its scorers."""
        if not (names := [metrics] if isinstance(metrics, str) else list(metrics or ())):
            return self
        rows = self.estimates
        for name in names:
            if not self.has(name):
                raise AnalysisError(f"{unknown('metric', name, self.measures)}. To add one, run again with it")
        chosen = pd.concat(rows[self._called(name)] for name in names)
        return dataclasses.replace(self, estimates=chosen.drop_duplicates([*KEY, "measure"]))

    def one(self, metric: str) -> pd.DataFrame:
        """Each cell's estimate of one measure: `metric` itself, or else the first of that metric."""
        rows = self.only([metric]).estimates
        return rows[rows["measure"] == (metric if metric in self.measures else rows["measure"].iloc[0])]

    def prompts_of(self, estimate: Any) -> NDArray[np.int64] | None:
        """The prompts behind an estimate in the order of its `left_out`, by numbers that all runs share."""
        return self._prompts.get((*(estimate[key] for key in KEY[:-1]), self.setting(estimate), estimate["prompt_ids"]))

    def human_for(self, estimate: Any) -> "pd.Series[Any] | None":
        """The human value to set an estimate against: of its model and variant, and of its run or its prompts."""
        rows = self._humans.get((estimate["measure"], estimate["model"], estimate["variant"]), [])
        rows = [row for row in rows if are_related(row, estimate) and are_comparable(row, estimate)]
        return most_alike(rows, estimate) if rows else None

    def target(self, estimate: Any) -> float:
        """The metric's ideal, or else the human value, or else its better end, which is infinite. It may have none."""
        if pd.notna(estimate["ideal"]):
            return float(estimate["ideal"])
        if (human := self.human_for(estimate)) is not None and pd.notna(human["value"]):
            return float(human["value"])
        humans = self._humans.get((estimate["measure"], estimate["model"], estimate["variant"]), [])
        is_no_virtue = estimate["metric"] in WITHOUT_A_BEST_END and estimate["metric"] != self.tuned_by
        if is_no_virtue or not estimate["direction"] or any(pd.notna(row["value"]) for row in humans):
            return math.nan
        return estimate["direction"] * math.inf

    @functools.cached_property
    def tuned_by(self) -> str | None:
        return next((run.manifest["tuning"]["by"] for run in self.runs if "tuning" in run.manifest), None)

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What makes the cells unlike each other."""
        return [*warnings_about(self.estimates, [run.manifest for run in self.runs]), *self.display_warnings]

    @functools.cached_property
    def _prompts(self) -> dict[Any, NDArray[np.int64]]:
        found = {}
        for run in self.runs:
            for cell, own in prompts_of_cells(run.folder).items():
                common = sorted(self.numbers.get(run.name, {}).get(number, number) for number in own)
                found[run.name, *cell, digest_of(common)] = np.array(common)
        return found

    @functools.cached_property
    def _humans(self) -> dict[Any, list["pd.Series[Any]"]]:
        rows = (self.whole or self).estimates
        groups = rows[rows["strategy"] == HUMAN].groupby(["measure", "model", "variant"])
        return {key: [row for _, row in group.iterrows()] for key, group in groups}


def _cells_of(run: Run) -> pd.DataFrame:
    """A tuned method is a family of its own. Its parameters were chosen, so nothing is drawn against them."""
    if "tuning" not in run.manifest:
        return run.folder.cells()
    cells = run.by_method(run.folder.cells()[CELL])
    return cells.assign(family=cells["strategy"])


def _names(estimates: pd.DataFrame) -> "pd.Series[str]":
    """Their metrics' names, without the arguments."""
    return estimates["metric"].str.replace(r"(?s)\(.*", "", regex=True)


def are_related(first: Any, second: Any) -> bool:
    """Whether two estimates are of one run, or of the same prompts."""
    return first["run"] == second["run"] or all(first[key] == second[key] for key in ("prompt_ids", "prompt_texts"))


def are_comparable(first: Any, second: Any) -> bool:
    """A metric that compares texts with each other changes with their number, and would pass that off as a finding."""
    sizes = first["n"], second["n"]
    return not re.fullmatch(DEPENDS_ON_N, first["metric"]) or max(sizes) <= ALIKE * min(sizes)


def most_alike(candidates: Sequence[Any], cell: Any) -> Any:
    """The first candidate among those that are most like `cell` in their prompts, length and run."""
    return max(
        candidates, key=lambda row: [row[key] == cell[key] for key in ("prompt_ids", "prompt_texts", "cap", "run")]
    )


def _without_repeated_humans(rows: pd.DataFrame) -> pd.DataFrame:
    """Runs of the same prompts have the same human row, which then counts as the first one's."""
    same = ["model", "variant", "prompt_ids", "prompt_texts", "reach"]
    humans = rows[rows["strategy"] == HUMAN]
    # The ids may be those of other human texts, if they were given as files.
    for _, alike in humans.groupby(same):
        if (alike["value"].round(4).groupby([alike["metric"], alike["scorer"]]).nunique() <= 1).all():
            rows.loc[alike.index, "run"] = alike["run"].iloc[0]
    return rows.drop_duplicates([*KEY, "metric", "scorer"], ignore_index=True)


def _with_measures(rows: pd.DataFrame) -> pd.DataFrame:
    """Name each row's measure. A model that scores the others' text also scores its own, in the same measure."""
    under_own_model = (rows["scorer"] == "") | (rows["scorer"] == rows["model"])
    pairs = pd.MultiIndex.from_frame(rows[["metric", "scorer"]])
    under = " (" + rows["scorer"] + ")"
    named = rows.assign(measure=rows["metric"] + under, heading=rows["heading"] + under)[
        pairs.isin(pairs[~under_own_model])
    ]
    return pd.concat([rows.assign(measure=rows["metric"])[under_own_model], named]).sort_index(
        kind="stable", ignore_index=True
    )
