"""Finds a model's files: on the Hugging Face Hub, in a folder of that layout, or in a training folder."""

import errno
from pathlib import Path

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils import disable_progress_bars

from lm.errors import ModelError
from lm.files import conversion, training_folder
from lm.files.settings import Settings

TOKENIZER_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]
DESCRIPTION_FILES = ["config.json", "generation_config.json", *TOKENIZER_FILES]
WEIGHTS_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"


class ModelFiles:
    """A model's folder. From the Hub, the weights come only when asked for, and from the same commit.

    The folder of an adapter is completed by that of its base model.
    """

    def __init__(self, name: str, revision: str | None = None, *, is_base: bool = False) -> None:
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
                self.folder = self._download([*DESCRIPTION_FILES, _INDEX_FILE, _ADAPTER_CONFIG], pinned or revision)
            self.commit = self.folder.name
        self.adapter = (
            Settings.read(self.folder / _ADAPTER_CONFIG) if (self.folder / _ADAPTER_CONFIG).exists() else None
        )
        if is_base and (self.adapter or self.step):
            raise ModelError(
                f"model {name!r} is an adapter or a training folder. Use what `decodelab export` makes of it"
            )
        self.base = self._base(self.adapter) if self.adapter and not self._holds_weights() else None

    def path(self, filename: str) -> Path:
        """Where a file is, if it exists."""
        own = self.folder / filename
        return self.base.path(filename) if self.base and self._leaves_to_base(filename) else own

    def settings(self, filename: str) -> Settings:
        return Settings.read(self.path(filename))

    def require(self, filename: str) -> Path:
        """The path of a file that the model cannot do without."""
        if (path := self.path(filename)).is_file():
            return path
        if self.base and self._leaves_to_base(filename):
            return self.base.require(filename)
        if self.commit:
            advice = conversion.advice_for_hub(self._repository, self.commit, filename)
        else:
            advice = conversion.advice_for_folder(self.folder, filename)
        raise ModelError(f"model {self.name!r} has no {filename}. " + (advice or "save_pretrained writes it"))

    def contents(self, filenames: list[str]) -> dict[str, bytes]:
        """The content of those of the files that exist."""
        return {name: self.path(name).read_bytes() for name in filenames if self.path(name).exists()}

    def weights(self) -> list[Path]:
        """The safetensors file or its shards, downloaded if need be. Of an adapter, they are those of its base."""
        if self.base:
            return self.base.weights()
        shards = sorted(set(map(str, self.settings(_INDEX_FILE).section("weight_map").values.values())))
        if not self.commit and (self.folder / WEIGHTS_FILE).exists() and WEIGHTS_FILE not in shards:
            beside = [
                path.name for path in self.folder.glob("*.safetensors") if path.name in shards or "-of-" in path.name
            ]
            if beside:
                raise ModelError(
                    f"model {self.name!r} has both {WEIGHTS_FILE} and shards, such as {min(beside)}. "
                    "One of the two is left from an earlier save: move it out of the folder"
                )
            shards = []  # saving a whole file removes earlier shards, but not their index
        return self._fetched(shards or [WEIGHTS_FILE])

    def adapter_weights(self) -> Path:
        return self._fetched([_ADAPTER_WEIGHTS])[0]

    def _leaves_to_base(self, filename: str) -> bool:
        """A tokenizer comes whole from one folder, since its files number the tokens together."""
        if filename in TOKENIZER_FILES and any((self.folder / name).exists() for name in TOKENIZER_FILES[:2]):
            return False
        return filename == "config.json" or not (filename == _ADAPTER_WEIGHTS or (self.folder / filename).exists())

    def _holds_weights(self) -> bool:
        if self.commit and (self.folder / "config.json").exists() and not (self.folder / _INDEX_FILE).exists():
            self._download([WEIGHTS_FILE], self.commit)
        return any((self.folder / name).exists() for name in (WEIGHTS_FILE, _INDEX_FILE, "pytorch_model.bin"))

    def _base(self, adapter: Settings) -> "ModelFiles":
        """A relative path counts from the working directory, as in PEFT, or else from the adapter's folder."""
        name = adapter.get("base_model_name_or_path", str, "")
        if not name:
            raise ModelError(f"{adapter.origin} names no base model. Set its base_model_name_or_path")
        folder = next((path for path in (Path(name), self.folder / name) if path.is_dir()), None)
        try:
            return ModelFiles(str(folder or name), None if folder else adapter.values.get("revision"), is_base=True)
        except ModelError as error:
            raise ModelError(f"{adapter.origin}, base_model_name_or_path: {error}") from None

    def _fetched(self, filenames: list[str]) -> list[Path]:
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
