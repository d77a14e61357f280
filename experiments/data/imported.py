"""Reads text that another engine made, and pairs its rows by prompt."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from analysis.keys import HUMAN
from experiments.data.records import Record
from experiments.data.sources import read_records
from experiments.errors import ExperimentError
from experiments.settings.source import FileName, Source

# As a spreadsheet or pandas may write it.
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]{0,17})(\.0+)?")


class Imported(NamedTuple):
    record: Record
    strategy: str
    prompt: str
    given_id: str | None
    prompt_id: int = -1
    sample: int = -1


def read_imported(files: Sequence[str], reference: str | None, limit: int | None) -> list[Imported]:
    """The rows of each strategy's first `limit` prompts, the human ones first."""
    rows = []
    owners: dict[str, tuple[str, bool]] = {}
    for file in dict.fromkeys(filter(None, [reference, *files])):
        of_file = list(_read(file, HUMAN if file == reference else None, limit))
        if not of_file:
            raise ExperimentError(f"{file} holds no records")
        # Only a strategy column says that two files belong together.
        named = {row.strategy: file != reference and row.record.has("strategy") for row in of_file}
        for strategy, by_column in named.items():
            other, other_by_column = owners.setdefault(strategy, (file, by_column))
            if other != file and not (by_column and other_by_column):
                raise ExperimentError(f"{other} and {file} both give the strategy {strategy!r}. Rename one")
        rows += of_file
    numbered = _number_samples(_number_prompts(rows), limit)
    return sorted(numbered, key=lambda row: row.strategy != HUMAN)


def _read(file: str, strategy: str | None, limit: int | None) -> Iterator[Imported]:
    source = Source(source=file)
    if source.kind != "file":
        raise ExperimentError(f"{file} is not a file of JSONL, CSV or Parquet")
    filled: dict[str, bool] = {}
    for position, record in enumerate(read_records(source)):
        record.text("text")  # raises if there is none
        for column in ("strategy", "prompt_id"):
            if filled.setdefault(column, record.has(column)) != record.has(column):
                raise ExperimentError(f"{record.place}: {column!r} is filled in some rows and not in others")
        if position == limit and not any(map(record.has, ("strategy", "prompt_id", "prompt"))):
            return
        yield Imported(
            record,
            strategy or _strategy_of(record, file),
            record.text("prompt") if record.has("prompt") else "",
            record.text("prompt_id", numbers=True).strip() if filled["prompt_id"] else None,
        )


def _strategy_of(record: Record, file: str) -> str:
    return record.text("strategy", numbers=True).strip() if record.has("strategy") else FileName.of(file).stem


def _number_prompts(rows: list[Imported]) -> Iterator[Imported]:
    """By `prompt_id`, or else by the prompt's text, or else by position within the strategy."""
    by_id = _numbers_of({row.given_id for row in rows if row.given_id is not None})
    # A prompt's text has the number of the first id that goes with it, or else the next free one.
    free_numbers = itertools.count(max(by_id.values(), default=-1) + 1)
    by_text: dict[str, int] = collections.defaultdict(lambda: next(free_numbers))
    by_text.update({row.prompt: by_id[row.given_id] for row in reversed(rows) if row.given_id is not None})
    positions: collections.Counter[str] = collections.Counter()
    with_prompts = {row.strategy for row in rows if row.prompt}
    for row in rows:
        if row.given_id is not None:
            prompt_id = by_id[row.given_id]
        elif row.strategy in with_prompts:
            prompt_id = by_text[row.prompt]
        else:
            prompt_id = positions[row.strategy]
        positions[row.strategy] += 1
        yield row._replace(prompt_id=prompt_id)


def _numbers_of(given_ids: set[str]) -> dict[str, int]:
    """The ids themselves if all are whole numbers, or else their places in sorted order."""
    whole = {name: int(match[1]) for name in given_ids if (match := _WHOLE_NUMBER.fullmatch(name))}
    if len(whole) == len(given_ids):
        return whole
    return {name: number for number, name in enumerate(sorted(given_ids))}


def _number_samples(rows: Iterator[Imported], limit: int | None) -> Iterator[Imported]:
    """The repeats of a prompt are its samples."""
    seen: dict[str, dict[int, list[Imported]]] = collections.defaultdict(dict)
    for row in rows:
        prompts = seen[row.strategy]
        if row.prompt_id not in prompts and len(prompts) == limit:
            continue
        samples = prompts.setdefault(row.prompt_id, [])
        if samples and samples[0].prompt != row.prompt:
            raise ExperimentError(f"{samples[0].record.place} and {row.record.place} give one prompt_id two prompts")
        samples.append(row._replace(sample=len(samples)))
    return (row for prompts in seen.values() for key in sorted(prompts) for row in prompts[key])
