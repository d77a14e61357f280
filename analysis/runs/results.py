"""The measurements of one or more runs, side by side."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.keys import CELL, HUMAN, KEY
from analysis.runs.folder import Place, as_path, read_cells, read_manifest, read_parquet
from analysis.text.plain_text import printable

# Text that was encoded anew from another engine's output is a few tokens off that engine's cap.
_LENGTH_TOLERANCE = 1.1

Folders = Place | Iterable[Place]


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open_all(cls, folders: Folders) -> list["Run"]:
        """A run is named by its folder, with as many parents as tell it from the others."""
        given = folders if isinstance(folders, Iterable) and not isinstance(folders, str) else [folders]
        if not (paths := list(dict.fromkeys(as_path(folder).resolve() for folder in given))):
            raise AnalysisError("give one or more run folders")
        depth = 1
        while len(set(names := ["/".join(path.as_posix().split("/")[-depth:]) for path in paths])) < len(paths):
            depth += 1
        return [cls(name, path, read_manifest(path / "manifest.json")) for name, path in zip(names, paths, strict=True)]

    @property
    def is_finished(self) -> bool:
        return (self.folder / "metrics.csv").exists()

    def published(self, estimates: pd.DataFrame) -> list[float]:
        """A paper's value for each estimate, or NaN. Of several scorers, it stands beside the model's own."""
        values = (self.manifest.get("published") or {}).get("values", {})
        firsts = ~estimates.duplicated([*CELL, "metric"])
        keys = zip(estimates["strategy"], estimates["metric"], firsts, strict=True)
        return [
            values.get(strategy, {}).get(metric, math.nan) if first else math.nan for strategy, metric, first in keys
        ]

    def estimates(self) -> pd.DataFrame:
        if not self.is_finished:
            raise AnalysisError(
                f"{self.folder} is not finished. Resume it: decodelab run {self.folder / 'config.yaml'}"
            )
        return read_parquet(self.folder / "estimates.parquet").to_pandas()


@dataclasses.dataclass(frozen=True)
class Results:
    runs: Sequence[Run]
    estimates: pd.DataFrame
    """One row a cell and `measure`, which is the metric's name and, if that is another model, its scorer's."""
    cells: pd.DataFrame
    """Each cell's key, family and parameters."""

    @classmethod
    def load(cls, folders: Folders) -> "Results":
        runs = Run.open_all(folders)
        return cls.of(runs, [run.estimates() for run in runs])

    @classmethod
    def of(cls, runs: Sequence[Run], estimates: Sequence[pd.DataFrame]) -> "Results":
        frames = [
            own.assign(
                run=run.name, cap=run.manifest["settings"].get("max_new_tokens", math.nan), published=run.published(own)
            )
            for run, own in zip(runs, estimates, strict=True)
        ]
        rows = _with_measures(_without_repeated_humans(pd.concat(frames, ignore_index=True)))
        cells = pd.concat([read_cells(run.folder).assign(run=run.name) for run in runs]).set_index(KEY)
        # cells.csv spells control characters out.
        keys = rows[KEY].drop_duplicates(ignore_index=True)
        spelled = pd.MultiIndex.from_frame(keys.assign(**{key: keys[key].map(printable) for key in CELL}))
        return cls(runs, rows, keys.join(cells.reindex(spelled).reset_index(drop=True)))

    @property
    def measures(self) -> list[str]:
        return list(self.estimates["measure"].unique())

    @functools.cached_property
    def varying(self) -> list[str]:
        """The key columns that a table needs to tell the cells apart."""
        keys = [key for key in CELL if key == "strategy" or self.cells[key].nunique() > 1]
        return ["run"] * bool(self.cells.duplicated(keys).any()) + keys

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.cells.columns if name not in (*KEY, "family")]

    def label(self, cell: Any) -> str:
        return ", ".join(cell[key] for key in self.varying)

    def only(self, metrics: Iterable[str] | None) -> "Results":
        """Keep some metrics, in that order. A metric's name stands for it under all its scorers."""
        if not (names := [metrics] if isinstance(metrics, str) else list(metrics or ())):
            return self
        rows = self.estimates
        for name in names:
            if name not in {*rows["metric"], *rows["measure"]}:
                raise AnalysisError(f"{unknown('metric', name, self.measures)}. To add one, run again with it")
        chosen = pd.concat(rows[(rows["metric"] == name) | (rows["measure"] == name)] for name in names)
        return dataclasses.replace(self, estimates=chosen.drop_duplicates([*KEY, "measure"]))

    def one(self, metric: str) -> pd.DataFrame:
        """Each cell's estimate of one measure: `metric` itself, or else the first of that metric."""
        rows = self.only([metric]).estimates
        return rows[rows["measure"] == (metric if metric in self.measures else rows["measure"].iloc[0])]

    def human_for(self, estimate: Any) -> "pd.Series[Any] | None":
        """The human value to set an estimate against: of its model and variant, and if possible of its prompts."""
        rows = self._humans.get((estimate["measure"], estimate["model"], estimate["variant"]), [])
        return likest(rows, estimate) if rows else None

    def target(self, estimate: Any) -> float:
        """The metric's ideal, or else the human value. NaN if there is neither."""
        if pd.notna(estimate["ideal"]):
            return float(estimate["ideal"])
        return math.nan if (human := self.human_for(estimate)) is None else float(human["value"])

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What makes the cells unlike each other."""
        cells, found = self.estimates.drop_duplicates(KEY), []
        made = cells[cells["strategy"] != HUMAN]

        def among(rows: pd.DataFrame, column: "pd.Series[Any]") -> str:
            firsts = rows.assign(amount=column).drop_duplicates("amount").head(6).to_dict("records")
            return "; ".join(f"{row['amount']} for {row['strategy']} in {row['run']}" for row in firsts)

        if cells["prompt_ids"].nunique() > 1:
            found.append("Unlike prompts: the cells do not all have the same ones. Such cells are compared unpaired.")
        elif self._prompt_texts_differ(cells):
            found.append("Unlike prompts: the cells have the same prompt ids, but not the same text for them.")
        if made["texts"].nunique() > 1:
            found.append(f"Unlike n: {among(made, made['texts'])}. Self-BLEU, distinct-n, Zipf and MAUVE depend on it.")
        lengths = made["cap"].fillna(made["reach"]).astype(int)
        if made["cap"].nunique() > 1 or lengths.max() > _LENGTH_TOLERANCE * lengths.min():
            found.append(f"Unlike lengths, in tokens: {among(made, lengths)}. Most metrics depend on length.")
        for measure, scorers in self.estimates.groupby("measure", sort=False)["scorer"]:
            if scorers.nunique() > 1 and measure in ("perplexity", "coherence", "mauve"):
                found.append(f"Unlike scorers: {measure!s} is under each row's own model. A run can name one for all.")
        return found

    @staticmethod
    def _prompt_texts_differ(cells: pd.DataFrame) -> bool:
        """The models and variants of one run are meant to word a prompt differently."""
        runs = {frozenset(texts) for _, texts in cells.groupby("run")["prompt_texts"]}
        return len(runs) > 1 or bool(cells.groupby(KEY[:-1])["prompt_texts"].nunique().max() > 1)

    @functools.cached_property
    def _humans(self) -> dict[Any, list["pd.Series[Any]"]]:
        rows = self.estimates[self.estimates["strategy"] == HUMAN]
        return {key: [row for _, row in own.iterrows()] for key, own in rows.groupby(["measure", "model", "variant"])}


def likest(candidates: Sequence[Any], cell: Any) -> Any:
    """The first candidate among those that are most like `cell` in their prompts and length."""
    return max(candidates, key=lambda row: [row[key] == cell[key] for key in ("prompt_ids", "prompt_texts", "cap")])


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
    own = (rows["scorer"] == "") | (rows["scorer"] == rows["model"])
    pairs = pd.MultiIndex.from_frame(rows[["metric", "scorer"]])
    under = " (" + rows["scorer"] + ")"
    named = rows.assign(measure=rows["metric"] + under, heading=rows["heading"] + under)[pairs.isin(pairs[~own])]
    return pd.concat([rows.assign(measure=rows["metric"])[own], named]).sort_index(kind="stable", ignore_index=True)
