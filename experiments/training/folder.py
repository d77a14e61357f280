"""Starts or resumes a training folder, and keeps its loss log."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from experiments.errors import ExperimentError
from experiments.settings.config_files import to_yaml
from experiments.storage import manifest
from experiments.storage.files import previous_marker, write_bytes, write_json, write_text
from experiments.storage.recipes import changed
from experiments.training.config import TrainConfig
from lm.files import training_folder

LOG = "log.csv"
_COLUMNS = ("step", "tokens", "learning_rate", "loss", "gradient_norm", "validation_loss")
# Paths may move and checkpoints may be kept differently. What the paths hold is compared by fingerprint.
_FREE_TO_CHANGE = {"data", "validation", "model", "tokenizer", "checkpoint_every", "keep", "weight_shards"}


def read_marker(folder: Path) -> dict[str, Any] | None:
    return previous_marker(folder / training_folder.MARKER, training_folder.FORMAT)


def begin(
    folder: Path, config: TrainConfig, dtype: str, fingerprints: dict[str, Any], files: Mapping[str, bytes]
) -> None:
    """Describe the run, unless the checkpoints in `folder` come from another one."""
    previous = read_marker(folder)
    marker: dict[str, Any] = {
        "format": training_folder.FORMAT,
        "settings": config.model_dump(exclude=_FREE_TO_CHANGE) | {"dtype": dtype},
        "fingerprints": fingerprints,
        "environments": manifest.environments(previous),
    }
    if previous and training_folder.kept_steps(folder):
        differences = changed(previous["settings"], marker["settings"])
        differences += changed(previous["fingerprints"], fingerprints, "the fingerprint of the ")
        if differences:
            lines = "".join(f"  {difference}\n" for difference in differences)
            raise ExperimentError(
                f"the checkpoints in {folder} were made differently:\n{lines}Undo that, or choose another --out"
            )
    write_json(folder / training_folder.MARKER, marker)
    write_text(folder / "config.yaml", to_yaml(config))
    (description := folder / training_folder.DESCRIPTION).mkdir(exist_ok=True)
    for name, content in files.items():
        write_bytes(description / name, content)


class Log:
    """One line a step, from step 0."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def add(self, **values: float) -> None:
        print(*(values.get(column, "") for column in _COLUMNS), sep=",", file=self._file, flush=True)

    def sync(self) -> None:
        os.fsync(self._file.fileno())


@contextlib.contextmanager
def open_log(folder: Path, step: int | None) -> Iterator[Log]:
    """Continue the log after `step`. Later lines belong to work that was lost, and will be written again."""
    path = folder / LOG
    lines = path.read_text(encoding="utf-8").splitlines()[1 : step + 2] if step is not None and path.exists() else []
    write_text(path, "".join(f"{line}\n" for line in [",".join(_COLUMNS), *lines]))
    with path.open("a", encoding="utf-8", newline="") as file:
        yield Log(file)
