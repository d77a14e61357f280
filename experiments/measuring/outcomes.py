"""Keeps what became of each program in the run folder's `scores/`, so that none is run twice."""

import contextlib
import time
from collections.abc import Iterator

import pyarrow as pa
from rich.console import Console

from analysis.code.sandbox import Outcome, Sandbox
from analysis.runs.folder import RunFolder
from experiments.measuring.score_files import ScoreFiles
from experiments.progress import token_progress

_SECONDS_BETWEEN_FILES = 30


@contextlib.contextmanager
def stored_outcomes(sandbox: Sandbox, folder: RunFolder, console: Console) -> Iterator[None]:
    """Another Python, or other packages, have a folder of their own."""
    files = ScoreFiles(folder, sandbox.verify(), "programs")
    sandbox.known |= {key: Outcome(*values) for key, values in files.entries.items()}

    def store() -> None:
        if new := {key: outcome for key, outcome in sandbox.known.items() if key not in files.entries}:
            files.add(new, Outcome._fields, pa.string())

    def watched(keys: Iterator[str], total: int) -> Iterator[str]:
        written = time.monotonic()
        with token_progress(console, "In the sandbox", total, unit="programs") as advance:
            for key in keys:
                advance(1, 1)
                if time.monotonic() > written + _SECONDS_BETWEEN_FILES:
                    store()
                    written = time.monotonic()
                yield key

    plain, sandbox.watcher = sandbox.watcher, watched
    try:
        yield
    finally:
        sandbox.watcher = plain
        store()
