"""Writes a run folder. Every write is atomic. `analysis.runs.schema` says what the files hold."""

import collections
import contextlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from analysis import Measurements
from analysis.judging.stored import rated_estimates
from analysis.keys import CellKey, RowKey
from analysis.runs import schema
from analysis.runs.files import Place, by_arm, parquet_files
from analysis.runs.folder import RunFolder
from analysis.runs.report_files import replace_files
from analysis.text.csv_files import to_csv
from experiments import interruption
from experiments.digest import digest
from experiments.errors import ExperimentError
from experiments.generation.rows import Row
from experiments.planning.shards import WHOLE, Shard
from experiments.storage import files, swap
from experiments.storage.inventory import stored_rows
from experiments.storage.manifest import migrated
from experiments.storage.recipes import Recipe, record
from lm.lexicon import Lexicon

# These keys of a manifest do not decide the metrics.
_HISTORY = ("environments", "local_models", "recipes", "cells", "format_1", "claim")
_WRITERS = {
    "run": "`decodelab run` from a config without tasks",
    "score": "`decodelab score`",
    schema.TASKS: "`decodelab run` from a config with tasks",
}


class RunWriter(RunFolder):
    """`kind` is the manifest's."""

    def __init__(self, place: Place, kind: str = "run") -> None:
        super().__init__(place)
        self._kind = kind
        self._claim: str | None = None
        self.pending: Path | None = None
        """Where new rows go, if they are to replace stored ones."""

    def previous_manifest(self) -> schema.Manifest | None:
        """None if the folder is new. A folder that is not ours, or that the other command wrote, is refused."""
        manifest = files.previous_marker(self.path / schema.MANIFEST, schema.FORMAT)
        if manifest and manifest.get("kind", "run") != self._kind:
            raise ExperimentError(f"{self.path} was not written by {_WRITERS[self._kind]}. Choose another --out")
        return migrated(manifest) if manifest and not manifest.get("is_choosing") else None

    def refuse_other_tuning_table(self) -> None:
        if (self.path / schema.TUNING).exists() and not (self.previous_manifest() or {}).get("has_tuning_table"):
            raise ExperimentError(f"{self.path / schema.TUNING} was not written by decodelab. Move it away")

    def reserve(self, config: str) -> None:
        """Mark a new folder as ours, before its settings are chosen."""
        if self.previous_manifest() is None:
            self.path.mkdir(parents=True, exist_ok=True)
            marker = {"format": schema.FORMAT, "kind": self._kind, "is_choosing": True}
            files.write_json(self.path / schema.MANIFEST, marker)
            files.write_text(self.path / schema.CONFIG, config)

    @contextlib.contextmanager
    def opened(self, tell: Callable[[str], None], shard: Shard = WHOLE) -> Iterator[None]:
        """Lock the folder, and set its damaged files aside. The run then lacks their content, and makes it anew."""
        is_shared = shard.total > 1
        with files.exclusive(self.path, f"-{shard.number}-of-{shard.total}" if is_shared else ""):
            swap.finish_interrupted(self)
            folders = [*self.path.glob(f"{schema.PENDING}/*"), *self.path.glob(f"{schema.SCORES}/*/*")]
            for folder in (self.path / schema.GENERATIONS, *folders):
                for file in files.set_aside_damaged(folder):
                    (self.path / schema.METRICS).unlink(missing_ok=True)
                    tell(f"{file} is damaged, so it is set aside and made anew.")
            self.refresh()
            yield
            if not is_shared:  # otherwise an unfinished file may be another worker's, and not a killed one's
                for unfinished in list(self.path.rglob(".*.partial")):
                    unfinished.unlink(missing_ok=True)

    def begin(
        self,
        manifest: schema.Manifest,
        config: str,
        cells: pd.DataFrame,
        prompts: Iterable[dict[str, Any]],
        tuning: pd.DataFrame | None = None,
    ) -> None:
        """Describe the run. Metrics of another config or other data go first, so that they cannot pass for its own."""
        rows = list(prompts)
        content = digest([{key: value for key, value in manifest.items() if key not in _HISTORY}, config, rows])
        previous = self.previous_manifest()
        if not previous or previous.get("content") != content:
            self._remove_derived()
        self._describe({**manifest, "content": content}, config, tuning)
        self._claim = manifest.get("claim")
        files.write_text(self.path / schema.CELLS, to_csv(cells))
        distinct = list({(row["model"], row["variant"], row["prompt_id"]): row for row in rows}.values())
        files.write_parquet(self.path / schema.PROMPTS, pa.Table.from_pylist(distinct, schema.PROMPT_COLUMNS))
        (self.path / schema.GENERATIONS).mkdir(exist_ok=True)
        self.refresh()

    def begin_tasks(self, names: Sequence[str], config: str, tuning: pd.DataFrame | None = None) -> None:
        """Describe a folder whose run folders are its tasks. It has nothing else but their common report."""
        self._remove_derived()
        self._describe({"kind": self._kind, "tasks": names}, config, tuning)

    def keep_tokenizer(self, author: Lexicon) -> None:
        path = self.tokenizer_file(author.name)
        path.parent.mkdir(exist_ok=True)
        files.write_text(path, author.tokenizer.backend.to_str())

    def start_replacing(self) -> None:
        """From now on, hold new rows back until `replace`. The same request finds the rows that it has made so far."""
        self._remove_derived()
        self.pending = (
            self.path / schema.PENDING / digest([self._claim, [file.name for file in self.generation_files()]])
        )
        self.pending.mkdir(parents=True, exist_ok=True)

    def pending_rows(self) -> dict[tuple[str, str], set[RowKey]]:
        """By model and variant, the rows that are held back."""
        waiting = by_arm(parquet_files(self.pending)) if self.pending else {}
        return {arm: {row.key for row in stored_rows(of_arm)} for arm, of_arm in waiting.items()}

    def replace(self, redone: Container[CellKey], recipes: Mapping[CellKey, Recipe]) -> None:
        """Put the rows that were held back in the place of the old ones, and record their `recipes`."""
        if self.pending:
            self._check_claim()
            manifest = self.manifest()
            swap.swap(self, self.pending, redone, record(manifest, manifest, recipes))
            self.pending = None
            self.refresh()

    def store(self, arm: Mapping[str, str], batches: Iterable[Iterable[Row]]) -> None:
        """Write each batch of one model and variant, while the next one is being decoded."""

        def write(rows: Iterable[Row]) -> None:
            with interruption.writing():
                self.add(arm, list(rows))

        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as thread:
            for batch in batches:
                if writing:
                    writing.result()
                writing = thread.submit(write, batch)
        if writing:
            writing.result()

    def add(self, arm: Mapping[str, str], rows: Sequence[Row]) -> None:
        """Store them as `<arm>-<rows>.parquet`. Rows that are to replace others never get the name of their file."""
        rows = sorted(rows, key=lambda row: (row["prompt_id"], row["strategy"], row["sample"]))
        self.put(f"{digest([arm, self.pending and self.pending.name])}-{digest([_key(row) for row in rows])}", rows)

    def put_by_strategy(self, rows: Iterable[Row]) -> None:
        """Given texts. Each strategy has one file, which a later call replaces."""
        by_strategy = collections.defaultdict(list)
        for row in rows:
            by_strategy[row["strategy"]].append(row)
        for strategy, of_strategy in by_strategy.items():
            self.put(f"imported-{digest(strategy)}", of_strategy)

    def put(self, name: str, rows: Sequence[Row]) -> None:
        self._check_claim()
        folder = self.pending or self.path / schema.GENERATIONS
        files.write_parquet(folder / f"{name}.parquet", schema.generations_table(rows))
        self.refresh()

    def finish(self, measurements: Measurements) -> None:
        self._check_claim()
        for name, frame in ((schema.TEXT_METRICS, measurements.texts), (schema.ESTIMATES, measurements.estimates)):
            files.write_parquet(self.path / name, pa.Table.from_pandas(frame, preserve_index=False))
        write_rated(self)
        files.write_text(self.path / schema.METRICS, to_csv(measurements.cells))

    def _describe(self, manifest: dict[str, Any], config: str, tuning: pd.DataFrame | None) -> None:
        if tuning is not None:
            manifest["has_tuning_table"] = True
        elif (self.previous_manifest() or {}).get("has_tuning_table"):
            (self.path / schema.TUNING).unlink(missing_ok=True)
        files.write_json(self.path / schema.MANIFEST, {"format": schema.FORMAT, **manifest})
        files.write_text(self.path / schema.CONFIG, config)
        if tuning is not None:
            files.write_text(self.path / schema.TUNING, to_csv(tuning))

    def _remove_derived(self) -> None:
        replace_files(self.path / schema.FIGURES, self.path / schema.REPORT, {})
        for derived in schema.DERIVED:
            (self.path / derived).unlink(missing_ok=True)

    def _check_claim(self) -> None:
        """Workers with one claim write the same rows. Of two with different ones, the later wins."""
        if self._claim is None:
            return
        current = self.previous_manifest()
        if not current or current.get("claim") != self._claim:
            raise ExperimentError(
                f"a process with another config has taken over {self.path}, so this one stops. "
                "Give all workers the same config"
            )


def write_rated(folder: RunFolder) -> None:
    """Bring the estimates of the folder's verdicts up to date with its texts."""
    if (estimates := rated_estimates(folder)).empty:
        (folder.path / schema.RATED).unlink(missing_ok=True)
    else:
        files.write_parquet(folder.path / schema.RATED, pa.Table.from_pandas(estimates, preserve_index=False))


def _key(row: Row) -> RowKey:
    return row["strategy"], row["prompt_id"], row["sample"]
