"""The run folder's `scores/`: what is costly to compute, by a digest of its input. No entry can be stale."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from rich.console import Console

from analysis.metrics.base.store import Job, Store
from analysis.runs import schema
from analysis.runs.files import parquet_files, read_parquet
from analysis.runs.folder import RunFolder
from analysis.scorers.scorer import Score
from experiments.digest import digest
from experiments.progress import token_progress
from experiments.storage.files import write_parquet


class ScoreFiles:
    """The entries of one `kind` that one model, interpreter or metric gave. `owner` is a digest of that."""

    def __init__(self, folder: RunFolder, owner: str, kind: str) -> None:
        self._place = folder.path / schema.SCORES / owner / kind

    @functools.cached_property
    def entries(self) -> dict[str, Any]:
        """By its key, each one's values."""
        tables = map(read_parquet, parquet_files(self._place))
        rows = (zip(*(column.to_numpy() for column in table.columns), strict=True) for table in tables)
        return {key: tuple(values) for of_table in rows for key, *values in of_table}

    def add(
        self, entries: Mapping[str, Sequence[Any]], columns: Sequence[str], kind: pa.DataType | None = None
    ) -> None:
        self._place.mkdir(parents=True, exist_ok=True)
        arrays = (pa.array(values, kind) for values in zip(*entries.values(), strict=True))
        write_parquet(
            self._place / f"{digest(list(entries))}.parquet", pa.table([list(entries), *arrays], ["key", *columns])
        )
        self.entries.update(entries)


class Telling(Store):
    """It keeps nothing, and gives each warning once."""

    def __init__(self, console: Console) -> None:
        self._console, self._tell = console, functools.cache(console.print)

    def warn(self, sentence: str) -> None:
        self._tell(sentence)


class StoredScores(Telling):
    """Those of learned metrics, and of users' costly ones, whose code is known by its `version`."""

    def __init__(self, folder: RunFolder, console: Console, version: Callable[[type], str]) -> None:
        super().__init__(console)
        self._version = functools.cache(version)
        self._files_of = functools.cache(lambda owner: ScoreFiles(folder, owner, "texts"))
        self._scores: dict[ScoreFiles, dict[str, Score]] = {}

    def _known(self, job: Job) -> dict[str, Score]:
        if (files := self._files(job)) not in self._scores:
            self._scores[files] = {
                key: Score(values, bool(is_long)) for key, (values, is_long) in files.entries.items()
            }
        return self._scores[files]

    def _computed(self, job: Job, missing: dict[str, Any]) -> Iterator[dict[str, Score]]:
        with token_progress(self._console, job.title, len(missing), unit="texts") as advance:
            for computed in super()._computed(job, missing):
                self._files(job).add(computed, ["values", "is_long"])
                advance(len(computed), len(computed))
                yield computed

    def _files(self, job: Job) -> ScoreFiles:
        return self._files_of(digest([job.identity, job.plugin and self._version(job.plugin)]))
