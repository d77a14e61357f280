"""`decodelab export`."""

import tempfile
from pathlib import Path

from experiments.errors import ExperimentError
from lm import Checkpoint
from lm.export import write_model


def export(model: str | Path, out: str | Path) -> None:
    """Write a training folder's latest step, a kept step, or any other model as a Hugging Face folder."""
    checkpoint, out = Checkpoint(str(model)), Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExperimentError(f"{out} is not empty. Give --out a new or empty folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as staging:
        write_model(checkpoint, Path(staging, "model"))
        Path(staging, "model").replace(out)
