"""Reads one run folder."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import tokenizers
import xxhash

from analysis.errors import AnalysisError
from analysis.keys import ARM, CELL, ROW
from analysis.runs import schema
from analysis.runs.capping import cut_to
from analysis.runs.files import Place, as_path, by_arm, parquet_files, read_marker, read_parquet
from analysis.text.csv_files import read_csv
from analysis.text.plain_text import printable


class RunFolder:
    """Where a method takes `**among`, each keyword names a column and the values that a row must have there."""

    def __init__(self, place: Place) -> None:
        self.path = as_path(place)

    @property
    def is_finished(self) -> bool:
        return (self.path / schema.METRICS).exists()

    def manifest(self) -> schema.Manifest:
        manifest = read_marker(self.path / schema.MANIFEST, schema.FORMAT)
        measuring = manifest.get("measuring", {})
        # Earlier folders name no grader, or `exact`, where a pattern's answers are compared as text.
        if measuring.get("answer_pattern") and measuring.get("grader", "exact") == "exact":
            measuring["grader"] = "text"
        return manifest

    def config_text(self) -> str:
        return (self.path / schema.CONFIG).read_text(encoding="utf-8")

    def cells(self) -> pd.DataFrame:
        """A parameter is a number where all its values are. Control characters in the keys are spelled out."""
        cells = read_csv(self.path / schema.CELLS)
        for column in cells.columns[len(schema.CELL_COLUMNS) :]:
            given = cells[column].where(cells[column] != "")
            numbers = pd.to_numeric(given, errors="coerce")
            cells[column] = numbers if numbers.notna().equals(given.notna()) else given
        return cells

    def prompts(self) -> pd.DataFrame:
        """Each prompt's text and what it should be answered with. `answer` is a list where several are right."""
        columns = [*ARM, "prompt_id", "given_id", "prompt", "answer", "answers", "choices", "reference"]
        prompts = read_parquet(self.path / schema.PROMPTS, columns, schema.PROMPT_COLUMNS).to_pandas()
        several = prompts.pop("answers")
        return prompts.assign(answer=several.where(several.notna(), prompts["answer"]))

    def generation_files(self) -> list[Path]:
        """A swap that was interrupted counts as done, so that no cell is ever seen half replaced."""
        files = parquet_files(self.path / schema.GENERATIONS)
        marker = self.path / schema.MANIFEST
        if marker.exists() and (swap := read_marker(marker, schema.FORMAT).get("swap")):
            files = [file for file in files if file.name not in swap["removed"]]
            files += parquet_files(self.path / schema.PENDING / swap["pending"])
        return files

    def files_of(self, model: str, variant: str) -> list[Path]:
        return self._files_by_arm.get((model, variant), [])

    def generations(self, columns: Sequence[str] | None = None, **among: Sequence[Any]) -> pd.DataFrame:
        """Every stored row as it is stored, also those that only an earlier, larger config asked for."""
        if among.keys() >= set(ARM):
            arms = itertools.product(among["model"], among["variant"])
            files = list(dict.fromkeys(file for arm in arms for file in self.files_of(*arm)))
        else:
            files = self.generation_files()
        empty = schema.GENERATION_COLUMNS.empty_table().select(columns or schema.GENERATION_COLUMNS.names)
        return pa.concat_tables(
            [read_parquet(file, columns, schema.GENERATION_COLUMNS, **among) for file in files] or [empty]
        ).to_pandas()

    def refresh(self) -> None:
        """Forget what is known of the files. It is kept between calls, since a run may have a thousand variants."""
        for name in ("_files_by_arm", "_asked_for"):
            vars(self).pop(name, None)

    def rows(
        self, columns: Sequence[str] | None = None, prompts: pd.DataFrame | None = None, **among: Sequence[Any]
    ) -> pd.DataFrame:
        """The rows of the folder's present config, each with its `prompt` and `answer`, by cell, prompt and sample.

        Rows that were made under a higher cap are cut to the present one.
        `columns` are read beside the row's key. `prompts` takes the place of the stored ones, with their columns
        `prompt_id`, `prompt` and `answer` and any part of the cell's key.
        """
        if prompts is None:
            prompts = self.prompts()
        if columns:  # a row is cut by its tokens, and its text is then decoded after its prompt's
            columns = [*columns, "tokens", "prompt_tokens"] if "text" in columns else [*columns, "tokens"]
        if columns is not None:
            columns = list(dict.fromkeys([*ROW, *columns]))
        listed, samples, caps = self._asked_for
        rows = self.generations(columns, **among).drop_duplicates(ROW)  # workers whose shards overlap both store a row
        rows = rows[rows["sample"] < samples].merge(prompts, on=[key for key in ROW if key in prompts])

        cells = rows[CELL].drop_duplicates()
        cells["_position"] = listed.get_indexer(as_in_csv(cells))
        rows = rows.merge(cells[cells["_position"] >= 0], on=CELL)
        rows = rows.sort_values(["_position", "prompt_id", "sample"], ignore_index=True).drop(columns="_position")
        return cut_to(caps, rows, functools.cache(self.tokenizer)) if caps and "tokens" in rows else rows

    def estimates(self) -> pd.DataFrame:
        """Those of the metrics, and then those of any ratings."""
        if not self.is_finished:
            raise AnalysisError(f"{self.path} is not finished. Resume it: decodelab run {self.path / schema.CONFIG}")
        names = [schema.ESTIMATES, schema.RATED] if (self.path / schema.RATED).exists() else [schema.ESTIMATES]
        return pd.concat([read_parquet(self.path / name).to_pandas() for name in names], ignore_index=True)

    def tokenizer_file(self, model: str) -> Path:
        """A model's tokenizer as a `tokenizer.json`, which gives the stored ids their meaning without the model."""
        return self.path / schema.TOKENIZERS / f"{xxhash.xxh3_64_hexdigest(model.encode())}.json"

    def tokenizer(self, model: str) -> tokenizers.Tokenizer:
        path = self.tokenizer_file(model)
        try:
            return tokenizers.Tokenizer.from_buffer(path.read_bytes())
        except Exception as error:  # tokenizers raises nothing more specific
            raise AnalysisError(f"{path} is missing or damaged ({error}). Run again, which makes it anew") from None

    @functools.cached_property
    def _files_by_arm(self) -> dict[tuple[str, str], list[Path]]:
        return by_arm(self.generation_files())

    @functools.cached_property
    def _asked_for(self) -> tuple[pd.MultiIndex, float, dict[str, int]]:
        """The present config's cells and samples, and each model's cap.

        Text that was scored has no limit on the last two. A server has applied the cap in tokens of its own.
        """
        manifest = self.manifest()
        cap = manifest.get("settings", {}).get("max_new_tokens")
        caps = {name: cap for name, model in manifest.get("models", {}).items() if cap and "server" not in model}
        return pd.MultiIndex.from_frame(self.cells()[CELL]), manifest["measuring"].get("samples", math.inf), caps


def as_in_csv(keys: pd.DataFrame) -> pd.MultiIndex:
    """Keys of cells as `RunFolder.cells` spells them."""
    return pd.MultiIndex.from_frame(keys.assign(**{key: keys[key].map(printable) for key in CELL}))
