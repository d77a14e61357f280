"""Writes a run folder. Every write is atomic. `analysis.runs.schema` says what the files hold."""

import contextlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pandas as pd
import pyarrow as pa

from analysis import Measurements
from analysis.keys import RowKey
from analysis.runs import schema
from analysis.runs.files import Place, read_parquet, remove_figures
from analysis.runs.folder import RunFolder
from analysis.text.csv_files import to_csv
from experiments import interruption
from experiments.digest import digest
from experiments.errors import ExperimentError
from experiments.generation.rows import Row
from experiments.planning.shards import WHOLE, Shard
from experiments.storage import files
from lm import Checkpoint


class RunWriter(RunFolder):
    """`kind` is the command that writes: `run` or `score`."""

    def __init__(self, place: Place, kind: str = "run") -> None:
        super().__init__(place)
        self._kind = kind
        self._claim: str | None = None

    def previous_manifest(self) -> schema.Manifest | None:
        """None if the folder is new. A folder that is not ours, or that the other command wrote, is refused."""
        manifest = files.previous_marker(self.path / schema.MANIFEST, schema.FORMAT)
        if manifest and manifest.get("kind", "run") != self._kind:
            raise ExperimentError(f"{self.path} was not written by `decodelab {self._kind}`. Choose another --out")
        return manifest

    def stored(self, model: str, variant: str) -> dict[RowKey, str]:
        """Every stored row of a model and variant, with the plan that wrote it."""
        rows: dict[RowKey, str] = {}
        for file in self.generation_files():
            keys = read_parquet(file, ["strategy", "prompt_id", "sample"], model=[model], variant=[variant])
            plan = file.name.partition("-")[0]
            rows |= dict.fromkeys(zip(*keys.to_pydict().values(), strict=True), plan)
        return rows

    @contextlib.contextmanager
    def opened(self, tell: Callable[[str], None], shard: Shard = WHOLE) -> Iterator[None]:
        """Lock the folder, and set its damaged files aside. The run then lacks their content, and makes it anew."""
        is_shared = shard.total > 1
        with files.exclusive(self.path, f"-{shard.number}-of-{shard.total}" if is_shared else ""):
            for folder in (self.path / schema.GENERATIONS, *self.path.glob(f"{schema.SCORES}/*/*")):
                for file in files.set_aside_damaged(folder):
                    (self.path / schema.METRICS).unlink(missing_ok=True)
                    tell(f"{file} is damaged, so it is set aside and made anew.")
            yield
            if not is_shared:  # otherwise an unfinished file may be another worker's, and not a killed one's
                for unfinished in list(self.path.rglob(".*.partial")):
                    unfinished.unlink(missing_ok=True)

    def begin(
        self, manifest: schema.Manifest, config: str, cells: pd.DataFrame, prompts: Iterable[dict[str, Any]]
    ) -> None:
        """Describe the run. Metrics of another config or other data go first, so that they cannot pass for its own."""
        rows = list(prompts)
        content = digest([{**manifest, "environments": None}, config, rows])
        previous = self.previous_manifest()
        if not previous or previous.get("content") != content:
            for derived in schema.DERIVED:
                (self.path / derived).unlink(missing_ok=True)
            remove_figures(self.path / schema.FIGURES)
        files.write_json(self.path / schema.MANIFEST, {"format": schema.FORMAT, **manifest, "content": content})
        self._claim = manifest.get("claim")
        files.write_text(self.path / schema.CONFIG, config)
        files.write_text(self.path / schema.CELLS, to_csv(cells))
        distinct = list({(row["model"], row["variant"], row["prompt_id"]): row for row in rows}.values())
        files.write_parquet(self.path / schema.PROMPTS, pa.Table.from_pylist(distinct, schema.PROMPT_COLUMNS))
        (self.path / schema.GENERATIONS).mkdir(exist_ok=True)

    def keep_tokenizer(self, checkpoint: Checkpoint) -> None:
        path = self.tokenizer_file(checkpoint.name)
        path.parent.mkdir(exist_ok=True)
        files.write_bytes(path, checkpoint.files.require("tokenizer.json").read_bytes())

    def store(self, plan: str, batches: Iterable[Iterable[Row]], stored: Container[RowKey]) -> None:
        """Write each batch, less the rows that are `stored`, while the next one is being decoded."""

        def write(rows: Iterable[Row]) -> None:
            with interruption.writing():
                self.add(plan, [row for row in rows if _key(row) not in stored])

        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as thread:
            for batch in batches:
                if writing:
                    writing.result()
                writing = thread.submit(write, batch)
        if writing:
            writing.result()

    def add(self, plan: str, rows: Sequence[Row]) -> None:
        """Store one batch as `<plan>-<rows>.parquet`. A batch that is made twice is thereby stored once."""
        rows = sorted(rows, key=lambda row: (row["prompt_id"], row["strategy"], row["sample"]))
        self.put(f"{plan}-{digest([_key(row) for row in rows])}", rows)

    def put(self, name: str, rows: Sequence[Row]) -> None:
        self._check_claim()
        files.write_parquet(self.path / schema.GENERATIONS / f"{name}.parquet", schema.generations_table(rows))

    def finish(self, measurements: Measurements) -> None:
        self._check_claim()
        for name, frame in ((schema.TEXT_METRICS, measurements.texts), (schema.ESTIMATES, measurements.estimates)):
            files.write_parquet(self.path / name, pa.Table.from_pandas(frame, preserve_index=False))
        files.write_text(self.path / schema.METRICS, to_csv(measurements.cells))

    def _check_claim(self) -> None:
        """Workers with one claim write the same rows to the same files. Of two with different ones, the later wins."""
        if self._claim is None:
            return
        current = self.previous_manifest()
        if not current or current.get("claim") != self._claim:
            raise ExperimentError(
                f"a process with another config or batch size has taken over {self.path}, so this one stops. "
                "Give all workers the same config, and on unlike devices the same batch_size"
            )


def _key(row: Row) -> RowKey:
    return row["strategy"], row["prompt_id"], row["sample"]
