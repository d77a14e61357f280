"""Finds a model's files: on the Hugging Face Hub, in a folder of that layout, or in a training folder."""

import errno
from pathlib import Path

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils import disable_progress_bars

from lm.errors import ModelError
from lm.files import training_folder
from lm.files.settings import Settings

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"]
DESCRIPTION_FILES = ["config.json", "generation_config.json", *TOKENIZER_FILES]
WEIGHTS_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"


class ModelFiles:
    """A model's folder. From the Hub, the weights come only when asked for, and from the same commit."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.commit: str | None = None
        self.step: Path | None = None
        """The checkpoint's own folder, if the model was trained here."""
        if Path(name).is_dir():
            if revision:
                raise ModelError(f"revision applies only to a Hub model, and {name} is a folder")
            self.folder, self.step = training_folder.find(Path(name)) or (Path(name), None)
        elif Path(name).exists():
            raise ModelError(f"model {name!r} is a file. Give the folder that holds config.json and the weights")
        else:
            self._repository, _, pinned = name.partition("@")
            if pinned and revision:
                raise ModelError(f"model {name!r} already names a revision, so leave the key revision out")
            with disable_progress_bars():
                self.folder = self._download([*DESCRIPTION_FILES, _INDEX_FILE], pinned or revision)
            self.commit = self.folder.name

    def require(self, filename: str) -> Path:
        """The path of a file that the model cannot do without."""
        if not (path := self.folder / filename).is_file():
            raise ModelError(f"model {self.name!r} has no {filename}. transformers' save_pretrained writes it")
        return path

    def contents(self, filenames: list[str]) -> dict[str, bytes]:
        """The content of those of the files that exist."""
        return {name: (self.folder / name).read_bytes() for name in filenames if (self.folder / name).exists()}

    def weights(self) -> list[Path]:
        """The safetensors file or its shards, downloaded if need be."""
        shards = Settings.read(self.folder / _INDEX_FILE).section("weight_map").values.values()
        whole = (self.folder / WEIGHTS_FILE).exists() or not shards
        filenames = [WEIGHTS_FILE] if whole else sorted(set(map(str, shards)))
        if self.commit and not all((self.folder / filename).exists() for filename in filenames):
            self._download(filenames, self.commit)
        return [self.require(filename) for filename in filenames]

    def _download(self, filenames: list[str], revision: str | None) -> Path:
        try:
            return Path(snapshot_download(self._repository, revision=revision, allow_patterns=filenames))
        except errors.HFValidationError:
            advice = "is neither a folder nor a Hub id like 'owner/name'"
        except errors.GatedRepoError:
            advice = "is gated. Accept its terms on its Hub page, then run `hf auth login` or set HF_TOKEN"
        except errors.RevisionNotFoundError:
            advice = f"has no revision {revision!r}"
        except errors.RepositoryNotFoundError:
            advice = "is neither a folder nor on the Hub. Check the name; a private model needs `hf auth login`"
        except Exception as error:  # the Hub's client passes on the errors of two transports, which share no base
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            advice = f"is not a folder or in the cache, and the Hub failed. Check the name and the network ({cause})"
        raise ModelError(f"model {self.name!r} {advice}")
