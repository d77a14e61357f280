"""The run folder. `docs/run-folder.md` describes its files."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import xxhash

from analysis import Measurements
from analysis.runs.folder import (
    FORMAT,
    Place,
    as_path,
    parts,
    read_generations,
    read_parquet,
    remove_figures,
    tokenizer_file,
)
from analysis.text.csv_files import to_csv
from experiments.errors import ExperimentError
from experiments.planning.batches import RowKey
from experiments.storage.files import read_marker, set_aside_damaged, write_bytes, write_json, write_parquet, write_text
from lm import Checkpoint

_IDS, _VALUES = pa.list_(pa.int32()), pa.list_(pa.float32())
_SWEEP = {"model": pa.string(), "variant": pa.string()}
_GENERATIONS = pa.schema(
    {
        **_SWEEP,
        "strategy": pa.string(),
        "prompt_id": pa.int64(),
        "sample": pa.int64(),
        "prompt_tokens": _IDS,
        "tokens": _IDS,
        "text": pa.string(),
        "finish_reason": pa.string(),
        "logprobs": _VALUES,
        "sampler_logprobs": _VALUES,
        "entropy": _VALUES,
        "kept_size": _IDS,
        "kept_mass": _VALUES,
        "accepted": pa.list_(pa.bool_()),
    }
)
_PROMPTS = pa.schema(
    {
        **_SWEEP,
        "prompt_id": pa.int64(),
        "prompt": pa.string(),
        "prompt_tokens": _IDS,
        "human_tokens": _IDS,
        "answer": pa.string(),
        "given_id": pa.string(),
    }
)
_DERIVED = ("metrics.csv", "estimates.parquet", "text_metrics.parquet", "report.html")


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def generations_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, _GENERATIONS)


class RunFolder:
    """Reads and writes one run's files. Every write is atomic."""

    def __init__(self, place: Place) -> None:
        self.path = as_path(place)
        self._generations = self.path / "generations"
        self._claim: str | None = None

    def manifest(self, kind: str = "run") -> dict[str, Any] | None:
        """None if the folder is new. `kind` is the command that is about to write to it."""
        manifest = read_marker(self.path / "manifest.json", FORMAT)
        if manifest and manifest.get("kind", "run") != kind:
            raise ExperimentError(f"{self.path} was not written by `decodelab {kind}`. Choose another --out")
        return manifest

    def parts(self) -> list[Path]:
        """The files of `generations/`. In a run, each holds one batch, and is named `<plan>-<batch>.parquet`."""
        return parts(self._generations)

    def stored(self, model: str, variant: str) -> dict[RowKey, str]:
        """Every stored row of a model and variant, with the plan that wrote it."""
        rows: dict[RowKey, str] = {}
        for part in self.parts():
            keys = read_parquet(part, ["strategy", "prompt_id", "sample"], model=[model], variant=[variant])
            rows |= dict.fromkeys(zip(*keys.to_pydict().values(), strict=True), part.name.partition("-")[0])
        return rows

    def labels(self) -> set[str]:
        """Every strategy that has stored rows."""
        return set(read_generations(self.path, ["strategy"])["strategy"])

    def stored_ids(self, column: str, **values: str) -> dict[int, list[int]]:
        """By prompt id, the token ids in `column` of a stored row that has these values."""
        rows = read_generations(self.path, ["prompt_id", column], **{key: [own] for key, own in values.items()})
        return {int(key): ids.tolist() for key, ids in rows.drop_duplicates("prompt_id").to_numpy()}

    def generations(self, model: str, variant: str, columns: Sequence[str] | None) -> pd.DataFrame:
        return read_generations(self.path, columns, model=[model], variant=[variant])

    def repair(self, tell: Callable[[str], None]) -> None:
        """Set damaged files aside. The run then lacks their rows and scores, and makes them anew."""
        for folder in (self._generations, *self.path.glob("scores/*/*")):
            for part in set_aside_damaged(folder):
                (self.path / "metrics.csv").unlink(missing_ok=True)
                tell(f"{part} is damaged, so it is set aside and made anew.")

    def begin(
        self, manifest: dict[str, Any], config: str, cells: pd.DataFrame, prompts: Iterable[dict[str, Any]]
    ) -> None:
        """Describe the run. Metrics of another config or other data go first, so that they cannot pass for its own."""
        rows = list(prompts)
        content = digest([manifest | {"environments": None}, config, rows])
        if (self.manifest(manifest["kind"]) or {}).get("content") != content:
            for derived in _DERIVED:
                (self.path / derived).unlink(missing_ok=True)
            remove_figures(self.path / "figures")
        write_json(self.path / "manifest.json", {"format": FORMAT, **manifest, "content": content})
        self._claim = manifest.get("claim")
        write_text(self.path / "config.yaml", config)
        write_text(self.path / "cells.csv", to_csv(cells))
        distinct = {(row["model"], row["variant"], row["prompt_id"]): row for row in rows}
        write_parquet(self.path / "prompts.parquet", pa.Table.from_pylist(list(distinct.values()), _PROMPTS))
        self._generations.mkdir(exist_ok=True)

    def keep_tokenizer(self, checkpoint: Checkpoint) -> None:
        path = tokenizer_file(self.path, checkpoint.name)
        path.parent.mkdir(exist_ok=True)
        write_bytes(path, checkpoint.files.require("tokenizer.json").read_bytes())

    def add(self, plan: str, rows: Sequence[dict[str, Any]]) -> None:
        """Store one batch. Its file's name depends on its rows alone, so a batch made twice is stored once."""
        rows = sorted(rows, key=lambda row: (row["prompt_id"], row["strategy"], row["sample"]))
        name = digest([[row[key] for key in ("strategy", "prompt_id", "sample")] for row in rows])
        self.put(f"{plan}-{name}", generations_table(rows))

    def put(self, name: str, rows: pa.Table) -> None:
        self._check_claim()
        write_parquet(self._generations / f"{name}.parquet", rows)

    def finish(self, measurements: Measurements) -> None:
        """`metrics.csv` comes last, and marks the run as finished."""
        self._check_claim()
        for name, frame in (("text_metrics", measurements.texts), ("estimates", measurements.estimates)):
            write_parquet(self.path / f"{name}.parquet", pa.Table.from_pandas(frame, preserve_index=False))
        write_text(self.path / "metrics.csv", to_csv(measurements.cells))

    def sweep(self) -> None:
        """Remove the unfinished files of killed writers. Only a process that has the folder to itself may."""
        for partial in list(self.path.rglob(".*.partial")):
            partial.unlink(missing_ok=True)

    def _check_claim(self) -> None:
        """Workers with one claim write the same rows to the same files. Of two with different ones, the later wins."""
        if self._claim and (self.manifest() or {}).get("claim") != self._claim:
            raise ExperimentError(
                f"a process with another config or batch size has taken over {self.path}, so this one stops. "
                "Give all workers the same config, and on unlike devices the same batch_size"
            )
