"""Where documents come from: a file, a URL, a Hub dataset, or the built-in corpus."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import aiohttp
import fsspec
import pydantic

from experiments.data.formats import READERS, SUFFIXES
from experiments.data.python_docs import python_docs
from experiments.data.records import Record
from experiments.data.utf8 import Entries
from experiments.errors import ExperimentError
from experiments.settings.config_files import Section

_BUILTIN = "builtin:python-docs"
_UNREADABLE = (
    OSError,
    EOFError,
    aiohttp.ClientError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


class Source(Section):
    """The keys of `data` that say what to read."""

    source: str = pydantic.Field(min_length=1)
    field: str = "text"
    format: Literal["jsonl", "json", "csv", "text", "parquet"] | None = None
    name: str | None = None
    split: str | None = None
    streaming: bool | None = None

    @property
    def kind(self) -> Literal["builtin", "file", "hub"]:
        if self.source.startswith("builtin:"):
            return "builtin"
        return "file" if self.format or _names_a_file(self.source, Path()) else "hub"

    @pydantic.model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.kind == "builtin" and (self.source != _BUILTIN or self.format):
            raise ValueError(f"the only built-in source is {_BUILTIN}, and it takes no format")
        for key in ("name", "split", "streaming"):
            if self.kind != "hub" and getattr(self, key) is not None:
                raise ValueError(f"{key} applies only to a Hub dataset, and {self.source} is not one")
        return self


def anchor_source(source: str, folder: Path) -> str:
    """A local file as an absolute path. Other sources stay as they are."""
    local = source and "://" not in source and not source.startswith("builtin:") and _names_a_file(source, folder)
    return str((folder / Path(source).expanduser()).absolute()) if local else source


def read_records(source: Source) -> Iterator[Record]:
    """The source's records in order, read only as far as they are asked for."""
    read = {"builtin": _builtin_records, "file": _file_records, "hub": _hub_records}[source.kind]
    for place, fields in read(source):
        yield Record(f"{source.source}, {place}", fields)


def stem(source: str) -> str:
    """A file's name without the endings of its format and compression."""
    path = Path(urlsplit(source).path if "://" in source else source)
    return Path(path.stem).stem if _endings(source)[1] else path.stem


def _names_a_file(source: str, folder: Path) -> bool:
    explicit = "://" in source or source.startswith((".", "~")) or Path(source).is_absolute()
    return explicit or _endings(source)[0] is not None or os.path.isfile(folder / source)  # noqa: PTH113


def _endings(source: str) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name implies."""
    path = Path((urlsplit(source).path if "://" in source else source).lower())
    compression = fsspec.utils.infer_compression(path.name)
    return SUFFIXES.get(Path(path.stem).suffix if compression else path.suffix), compression


def _builtin_records(_: Source) -> Entries:
    return ((f"passage {number}", {"text": text}) for number, text in enumerate(python_docs()))


def _file_records(source: Source) -> Entries:
    implied, compression = _endings(source.source)
    if not (name := source.format or implied):
        formats = ", ".join(READERS)
        raise ExperimentError(f"the name {source.source} does not tell its format. Set data.format to one of {formats}")
    # Not every web server answers range requests. Text is streamed; Parquet, which is read from its end, is fetched.
    web = source.source.startswith(("http://", "https://"))
    try:
        filesystem, path = fsspec.url_to_fs(source.source, **({"client_kwargs": {"trust_env": True}} if web else {}))
        options: dict[str, Any] = ({"cache_type": "all"} if name == "parquet" else {"block_size": 0}) if web else {}
        with filesystem.open(path, "rb", compression=compression, **options) as file:
            yield from READERS[name](file, source.field)
    except FileNotFoundError:
        raise ExperimentError(f"{source.source} does not exist or cannot be reached") from None
    except (ValueError, ImportError, *_UNREADABLE) as error:
        raise ExperimentError(f"cannot read {source.source}: {str(error) or type(error).__name__}") from None


def _hub_records(source: Source) -> Entries:
    import datasets  # takes seconds, and most runs do not need it

    try:
        splits = datasets.load_dataset(source.source, source.name, streaming=source.streaming is not False)
        if source.split not in splits and (source.split or len(splits) > 1):
            raise ValueError(f"set data.split to one of {', '.join(splits)}")
        rows = splits[source.split or next(iter(splits))]
        yield from ((f"record {number}", row) for number, row in enumerate(rows))
    except Exception as error:  # those of datasets, of its parsers and of its HTTP client share no base
        raise ExperimentError(f"data.source: {source.source!r} is not a file, and as a Hub dataset: {error}") from None
