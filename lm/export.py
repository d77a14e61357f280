"""Writes a model as a folder that transformers loads."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from lm.checkpoint import Checkpoint
from lm.devices.placement import Placement
from lm.files.hub import DESCRIPTION_FILES, WEIGHTS_FILE
from lm.files.settings import to_json


def description(checkpoint: Checkpoint) -> dict[str, bytes]:
    """The files that describe a model, for float32 weights. transformers rounds to the dtype that they name."""
    config = checkpoint.config.as_written() | {"dtype": "float32"}
    config.pop("torch_dtype", None)
    return checkpoint.files.contents(DESCRIPTION_FILES) | {"config.json": to_json(config)}


def write_model(checkpoint: Checkpoint, folder: Path) -> None:
    """Write the description and float32 weights into a new `folder`."""
    stored = checkpoint.weights.read("float32", Placement.fitting(checkpoint.weight_bytes("float32")))
    weights = {name: np.asarray(weight) for name, weight in stored.items()}
    tensors = checkpoint.family.export(weights, checkpoint.architecture)
    folder.mkdir(parents=True)
    save_file({name: np.ascontiguousarray(t) for name, t in tensors}, folder / WEIGHTS_FILE, metadata={"format": "pt"})
    for filename, content in description(checkpoint).items():
        (folder / filename).write_bytes(content)
