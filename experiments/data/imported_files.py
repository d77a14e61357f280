"""Reads one file of text that another engine made, as records with our columns and one text each."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from experiments.data.engine_formats import ENGINES, Dropped, engine_records, recognised
from experiments.data.records import Record
from experiments.data.sources import read_lines, refuse_workbook
from experiments.errors import ExperimentError
from experiments.settings.source import FileName, Source


@dataclasses.dataclass
class ImportedFile:
    source: Source
    is_reference: bool
    columns: Mapping[str, str]
    engine: str | None
    """Whose format it has. Where that was not given, it is known once the first record is read."""
    dropped: Dropped = dataclasses.field(default_factory=collections.Counter)

    @classmethod
    def open(
        cls, file: str, given_format: str | None, columns: Mapping[str, str], header: str, *, is_reference: bool
    ) -> "ImportedFile":
        """A table is found by its column `header`. A reference's own ending comes before the given format."""
        refuse_workbook(file)
        implied, engine = FileName.of(file).format, given_format if given_format in ENGINES else None
        if is_reference:
            name, engine = implied or (None if engine else given_format) or "text", None
        elif engine:
            name = "parquet" if implied == "parquet" else "jsonl"
        elif not (name := given_format or implied or ""):
            raise ExperimentError(
                f"the name {file} does not tell its format. Give --format text if it has a text on each line, "
                f"or else --format jsonl, json, csv, tsv, parquet, {', '.join(ENGINES)}"
            )
        field = header if is_reference or name == "text" else columns.get(header, header)
        return cls(
            Source.model_validate({"source": file, "format": name, "field": field}), is_reference, columns, engine
        )

    @property
    def name(self) -> str:
        return self.source.source

    @property
    def notes(self) -> list[str]:
        name = self.name.rpartition("/")[2]
        return [f"Left out of {name}, {what}: {count:,}." for what, count in self.dropped.items()]

    def records(self) -> Iterator[Record]:
        given = read_lines(self.source)
        first = list(itertools.islice(given, 1))
        records: Iterator[Record] = itertools.chain(first, given)
        if first and not self.engine:
            self.engine = self._engine_of(first[0])
        if self.engine:
            records = engine_records(
                self.engine, records, self.dropped, None if self.is_reference else self.columns.get("text")
            )
        for record in records:
            yield from self._samples(self._with_our_columns(record))

    def _engine_of(self, first: Record) -> str | None:
        """With `--column text`, a file may have an engine's keys and another form."""
        try:
            engine = recognised(first)
            if engine and "text" in self.columns:
                list(engine_records(engine, [first], collections.Counter()))
        except ExperimentError:
            if "text" not in self.columns:
                raise
            return None
        return engine

    def _with_our_columns(self, record: Record) -> Record:
        """`columns` describes the scored files. A file of references need not have them."""
        columns = {name: path for name, path in self.columns.items() if not self.is_reference or record.has(path)}
        if self.engine:
            columns.pop("text", None)
        if record.has("custom_id") and not record.has("prompt_id"):
            columns.setdefault("prompt_id", "custom_id")
        return record._replace(fields={**record.fields, **{name: record.value(path) for name, path in columns.items()}})

    def _samples(self, record: Record) -> Iterator[Record]:
        """A list of texts is one prompt's samples. A list of as many ids, endings or numbers goes with them."""
        if not record.has("text") or not isinstance(texts := record.value("text"), list):
            yield record
            return
        if not texts:
            self.dropped["records with an empty list of texts"] += 1
        lists: dict[str, Any] = {"text": texts}
        for name in ("tokens", "finish_reason", "reward", "cost"):
            if record.has(name) and isinstance(values := record.value(name), list):
                if len(values) != len(texts):
                    raise ExperimentError(f"{record.place} has {len(texts)} texts, and {len(values)} in {name!r}")
                lists[name] = values
        for values in zip(*lists.values(), strict=True):
            yield record._replace(fields={**record.fields, **dict(zip(lists, values, strict=True))})
