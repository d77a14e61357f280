"""The keys that say which records to read, and how they are cut into prompts."""

import os
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from fsspec.utils import infer_compression
from pydantic import Field, model_validator

from experiments.settings.section import Names, Section, count_or

Format = Literal["jsonl", "json", "csv", "tsv", "text", "parquet"]
EngineFormat = Literal["openai-batch", "anthropic-batch", "vllm", "lm-eval"]
"""What other engines write, as JSON."""

_BUILTIN = "builtin:python-docs"
_FORMAT_OF_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "text",
    ".parquet": "parquet",
}


class Source(Section):
    """The keys of `data` that say what to read."""

    source: str = Field(min_length=1)
    field: str = "text"
    format: Format | None = None
    name: str | None = None
    split: str | None = None
    streaming: bool | None = None

    @property
    def kind(self) -> Literal["builtin", "file", "hub"]:
        if self.source.startswith("builtin:"):
            return "builtin"
        return "file" if self.format or names_a_file(self.source, Path()) else "hub"

    @property
    def file_format(self) -> str | None:
        return (self.format or FileName.of(self.source).format) if self.kind == "file" else None

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.kind == "builtin" and (self.source != _BUILTIN or self.format):
            raise ValueError(f"the only built-in source is {_BUILTIN}, and it takes no format")
        for key in ("name", "split", "streaming"):
            if self.kind != "hub" and getattr(self, key) is not None:
                raise ValueError(f"{key} applies only to a Hub dataset, and {self.source} is not one")
        return self


class Data(Source):
    """Where the documents come from, and how they are cut into prompts."""

    prompt_tokens: Annotated[int | Literal["first_paragraph"], count_or("first_paragraph", 0)] | None = None
    limit: int | None = Field(None, ge=1)
    offset: int = Field(0, ge=0)
    shuffle: int | None = Field(None, ge=0, lt=2**32)
    answer: str | None = Field(None, min_length=1)
    choices: str | None = Field(None, min_length=1)
    reference: str | None = Field(None, min_length=1)
    reference_files: Names = Field(default_factory=list)


class FewShot(Source):
    """Where the examples before each prompt come from. Without a `field` of their own, they have the prompts'."""

    field: str | None = None  # type: ignore[assignment]
    n: int = Field(ge=0, le=10_000)
    reply: str | None = Field(None, min_length=1)


class TruthFields(NamedTuple):
    """Where a record says what a text should be. None is not read."""

    answer: str | None = None
    choices: str | None = None
    reference: str | None = None
    choices_if_any: bool = False
    """Whether a list in the column `choices` counts, though `choices` names none."""
    tests: str | None = None
    """The template of a program's tests, which are then the answer. An empty one follows from the record."""
    reference_if_any: bool = False
    """Likewise whether the column `reference` counts."""


class FileName(NamedTuple):
    """What the name of a file or a URL says."""

    stem: str
    """The name without the endings of the format and the compression."""
    format: str | None
    compression: str | None

    @classmethod
    def of(cls, source: str) -> "FileName":
        path = Path(urlsplit(source).path if "://" in source else source)
        compression = infer_compression(path.name.lower())
        if compression:
            path = Path(path.stem)
        return cls(path.stem, _FORMAT_OF_SUFFIX.get(path.suffix.lower()), compression)


def names_a_file(source: str, folder: Path) -> bool:
    """Anything else is taken for a Hub dataset's id."""
    is_explicit = "://" in source or source.startswith((".", "~")) or Path(source).is_absolute()
    # Unlike `Path.is_file`, this does not fail on a name that is too long to be one.
    return is_explicit or FileName.of(source).format is not None or os.path.isfile(folder / source)  # noqa: PTH113
