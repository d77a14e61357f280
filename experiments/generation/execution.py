"""Carries out an arm's planned work, and shows its progress."""

import time
from collections.abc import Generator, Iterable, Iterator

from rich.console import Console

from decoding import Generation
from experiments.generation.rows import Row, RowGenerator
from experiments.planning.planner import Work
from experiments.progress import token_progress

SECONDS_BETWEEN_FILES = 60


def generate(work: Work, console: Console) -> Generator[Iterable[Row], None, None]:
    """Yield the rows of each file. They are detokenized only as they are read, which another thread may do.

    No weights are loaded if there is nothing to do.
    """
    if work.stored:
        console.print(f"{work.arm}: {work.stored:,} rows are stored, {work.rows:,} to generate")
    if not work.size:
        return
    generator = RowGenerator(work.arm)
    if work.humans:
        with token_progress(console, "Scoring human text", sum(map(len, work.humans))) as advance:
            for prompts in work.humans:
                rows = generator.humans(prompts)
                advance(sum(len(row["tokens"]) for row in rows), len(rows))
                yield rows
    if work.requests:
        with token_progress(console, "Generating", work.rows * work.arm.models.settings.max_new_tokens) as advance:
            for ended in _by_file(generator.generations(work.requests, advance, console.print), work.footprint.rows):
                yield map(generator.row, ended)


def _by_file(calls: Iterable[list[Generation]], most: int) -> Iterator[list[Generation]]:
    """So many rows that have ended, or those of a minute. An error or an interruption first gives up those it has."""
    waiting, last = list[Generation](), time.monotonic()
    try:
        for ended in calls:
            waiting += ended
            while len(waiting) >= most or (waiting and time.monotonic() - last > SECONDS_BETWEEN_FILES):
                rows, waiting, last = waiting[:most], waiting[most:], time.monotonic()
                yield rows
    except (Exception, KeyboardInterrupt):
        if waiting:
            yield waiting
        raise
    if waiting:
        yield waiting
