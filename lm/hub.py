"""Finds a model's files, in a local folder or on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils import disable_progress_bars

from lm.errors import ModelError

_DESCRIPTION = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
_WEIGHTS = "model.safetensors"


class ModelFiles:
    """A model's folder. From the Hub, the weights come only when asked for, and from the same commit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.commit: str | None = None
        if Path(name).is_dir():
            self.folder = Path(name)
        elif Path(name).exists():
            raise ModelError(f"model {name!r} is a file. Give the folder that holds config.json and the weights")
        else:
            with disable_progress_bars():
                self.folder = self._download(_DESCRIPTION)
            self.commit = self.folder.name

    def require(self, filename: str) -> Path:
        """The path of a file that the model cannot do without."""
        if not (path := self.folder / filename).is_file():
            raise ModelError(f"model {self.name!r} has no {filename}. transformers' save_pretrained writes it")
        return path

    def weights(self) -> list[Path]:
        """The safetensors files, downloaded if need be."""
        if self.commit and not (self.folder / _WEIGHTS).exists():
            self._download([_WEIGHTS])
        return [self.require(_WEIGHTS)]

    def _download(self, filenames: list[str]) -> Path:
        try:
            return Path(snapshot_download(self.name, revision=self.commit, allow_patterns=filenames))
        except errors.HFValidationError:
            raise ModelError(f"model {self.name!r} is neither a folder nor a Hub id like 'owner/name'") from None
        except OSError as error:
            raise ModelError(
                f"model {self.name!r} is not a folder, and the Hub did not deliver it. Check the name and the "
                f"network. ({str(error).splitlines()[0]})"
            ) from None
