"""The run folder. `docs/run-folder.md` describes its files."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from analysis import Measurements
from experiments.errors import ExperimentError
from experiments.folders import atomic, read_marker, write_json, write_text
from experiments.planner import RowKey
from experiments.prompts import Prompt

FORMAT = 1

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
    {**_SWEEP, "prompt_id": pa.int64(), "prompt": pa.string(), "prompt_tokens": _IDS, "human_tokens": _IDS}
)


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def generations_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, _GENERATIONS)


class RunFolder:
    """Reads and writes one run's files. Every write is atomic."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._generations = path / "generations"

    def manifest(self) -> dict[str, Any] | None:
        return read_marker(self.path / "manifest.json", FORMAT)

    def parts(self) -> list[Path]:
        """The files of `generations/`. Each holds one batch, and is named `<plan>-<batch>.parquet`."""
        return sorted(self._generations.glob("[!._]*.parquet"))

    def stored(self, model: str, variant: str) -> dict[RowKey, str]:
        """Every stored row of a model and variant, with the plan that wrote it."""
        rows: dict[RowKey, str] = {}
        for part in self.parts():
            keys = _read(part, ["strategy", "prompt_id", "sample"], model, variant)
            rows |= dict.fromkeys(zip(*keys.to_pydict().values(), strict=True), part.name.partition("-")[0])
        return rows

    def prompts(self, model: str, variant: str) -> list[Prompt]:
        """The prompts that the stored rows continue."""
        table = _read(self.path / "prompts.parquet", ["prompt_id", "prompt_tokens", "human_tokens"], model, variant)
        return [Prompt(*row.values()) for row in table.to_pylist()]

    def generations(self, model: str, variant: str, columns: list[str]) -> pd.DataFrame:
        return pa.concat_tables(_read(part, columns, model, variant) for part in self.parts()).to_pandas()

    def begin(
        self, manifest: dict[str, Any], config: str, cells: pd.DataFrame, prompts: Iterable[dict[str, Any]]
    ) -> None:
        """Describe the run. Metrics of an earlier config go, so that they cannot pass for this one's."""
        write_json(self.path / "manifest.json", {"format": FORMAT, **manifest})
        for derived in ("metrics.csv", "text_metrics.parquet"):
            (self.path / derived).unlink(missing_ok=True)
        write_text(self.path / "config.yaml", config)
        write_text(self.path / "cells.csv", cells.to_csv(index=False))
        # Rows stored under a higher limit or another variant keep their prompts, to be checked if they return.
        path = self.path / "prompts.parquet"
        earlier = pq.read_table(path).to_pylist() if self.parts() else []
        merged = {(row["model"], row["variant"], row["prompt_id"]): row for row in [*earlier, *prompts]}
        _write(path, pa.Table.from_pylist(list(merged.values()), _PROMPTS))
        self._generations.mkdir(exist_ok=True)

    def add(self, plan: str, rows: Sequence[dict[str, Any]]) -> None:
        """Store one batch."""
        name = digest([[row[key] for key in ("strategy", "prompt_id", "sample")] for row in rows])
        _write(self._generations / f"{plan}-{name}.parquet", generations_table(rows))

    def finish(self, measurements: Measurements) -> None:
        _write(self.path / "text_metrics.parquet", pa.Table.from_pandas(measurements.texts, preserve_index=False))
        write_text(self.path / "metrics.csv", measurements.cells.to_csv(index=False))


def _write(path: Path, table: pa.Table) -> None:
    with atomic(path) as partial:
        pq.write_table(table, partial, compression="zstd", write_page_checksum=True)


def _read(path: Path, columns: list[str], model: str, variant: str) -> pa.Table:
    try:
        filters = [("model", "==", model), ("variant", "==", variant)]
        return pq.read_table(path, columns=columns, filters=filters, partitioning=None, page_checksum_verification=True)
    except (OSError, pa.ArrowInvalid) as error:
        fix = "Delete it and run again, which replays its rows" if path.parent.name == "generations" else "Restore it"
        raise ExperimentError(f"{path} is missing or damaged ({error}). {fix}") from None
