"""The layout of a training folder. `docs/training.md` describes it."""

from pathlib import Path

from lm.errors import ModelError
from lm.files.settings import Settings

FORMAT = 1
MARKER = "training.json"
DESCRIPTION = "model"
STEPS = "checkpoints"


def kept_steps(folder: Path) -> list[int]:
    """The finished checkpoints, oldest first. Orbax gives one its bare number only when it is whole."""
    return sorted(int(path.name) for path in (folder / STEPS).glob("*") if path.name.isdecimal())


def find(path: Path) -> tuple[Path, Path] | None:
    """If `path` is a training folder or one of its steps: the folders of the description and of that step."""
    path = path.resolve()
    folder = path.parent.parent if path.parent.name == STEPS and path.name.isdecimal() else path
    if not (folder / MARKER).exists():
        return None
    if (version := Settings.read(folder / MARKER).size("format")) > FORMAT:
        raise ModelError(f"{folder} has format {version}, and this version reads up to {FORMAT}. Upgrade decodelab")
    if not (steps := kept_steps(folder)):
        raise ModelError(f"{folder} has no checkpoint yet. Run its training again")
    return folder / DESCRIPTION, folder / STEPS / str(steps[-1]) if path == folder else path
