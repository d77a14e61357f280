"""A learned scorer's files, and its weights while they are needed."""

import functools
import gc
import importlib.util
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from analysis.errors import AnalysisError

_DESCRIPTION = ["*.json", "*.txt", "*.model", "*.jinja"]
_OTHER_ENGINES = ["onnx/*", "openvino/*", "coreml/*"]
_TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 16_384}
_ROOM_TO_WORK = 2 * 10**9
_NO_LIMIT = 10**9

_LOADED: dict[tuple[str, str], Any] = {}


class Score(NamedTuple):
    values: NDArray[np.floating]
    is_long: bool = False
    """Whether the input was longer than the scorer's window."""


class Scorer:
    """A Hub id, which may end in `@revision`, or a folder. Nothing is fetched until it is asked for."""

    _auto_class: ClassVar[str]
    _unused: ClassVar[tuple[str, ...]] = ()
    """Parts of the names of weights that a checkpoint may lack."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def short_name(self) -> str:
        return Path(self.name).name if Path(self.name).is_absolute() else self.name

    def check(self) -> None:
        """Refuse what can be told without the weights."""
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise AnalysisError(
                f'{self.name} needs torch and transformers. In decodelab\'s clone, run: pip install ".[scorers]"'
            )
        if not self.window:
            raise AnalysisError(f"the scorer {self.name} leaves no room for a text")

    @functools.cached_property
    def folder(self) -> Path:
        if Path(self.name).is_dir():
            return Path(self.name)
        from huggingface_hub.utils import disable_progress_bars

        with disable_progress_bars():
            return self._fetched(_DESCRIPTION, self.name.partition("@")[2] or None)

    @property
    def commit(self) -> str | None:
        return None if Path(self.name).is_dir() else self.folder.name

    @functools.cached_property
    def identity(self) -> str:
        """Its commit, or a digest of its folder's files."""
        if self.commit:
            return self.commit
        kinds = [*_DESCRIPTION, "*.safetensors", "*_Pooling/*.json"]
        digest = xxhash.xxh3_128()
        for path in sorted(path for kind in kinds for path in self.folder.glob(kind)):
            with path.open("rb") as file:
                while block := file.read(2**24):
                    digest.update(block)
        return digest.hexdigest()

    @functools.cached_property
    def config(self) -> Any:
        return self._read("AutoConfig")

    @functools.cached_property
    def tokenizer(self) -> Any:
        tokenizer = self._read("AutoTokenizer")
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes an empty one where files are missing
            raise AnalysisError(f"the scorer {self.name} has no tokenizer. Save it in the same folder")
        return tokenizer

    @functools.cached_property
    def window(self) -> int:
        """The most tokens that it reads at once, special ones included."""
        positions = getattr(self.config, "max_position_embeddings", None) or _NO_LIMIT
        if "roberta" in self.config.model_type or self.config.model_type in ("mpnet", "camembert"):
            positions -= 2  # their positions start after the padding's id
        return int(min(positions, self.tokenizer.model_max_length, _NO_LIMIT))

    def settings(self, name: str) -> Any:
        """The content of one of its JSON files, if it has that."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else None

    def network(self) -> Any:
        """It stays loaded until `release`. Weights that a checkpoint lacks would be random, so those are refused."""
        if (key := (self.identity, self._auto_class)) not in _LOADED:
            if self.commit:
                self._fetched(["model*.safetensors"], self.commit)
            device = _device(sum(path.stat().st_size for path in self.folder.glob("*.safetensors")))
            options = {"dtype": "float32" if device == "cpu" else "auto", "use_safetensors": True}
            network, outcome = self._read(self._auto_class, output_loading_info=True, **options)
            if lacking := [name for name in outcome["missing_keys"] if not any(x in name for x in self._unused)]:
                raise AnalysisError(f"the scorer {self.name} lacks the weights {min(lacking)}, which this metric needs")
            _LOADED[key] = network.to(device).eval()
        return _LOADED[key]

    def _outputs(self, inputs: Sequence[dict[str, list[int]]], **options: Any) -> Iterator[tuple[list[int], Any]]:
        """Pass encoded texts through the network. It yields the numbers of each batch's inputs, and their output."""
        import torch

        network, pad = self.network(), getattr(self.config, "pad_token_id", None)
        for numbers in self._batches(inputs, 0 if pad is None else _TOKENS_AT_ONCE[network.device.type]):
            batch = {
                name: torch.nn.utils.rnn.pad_sequence(
                    [torch.tensor(inputs[number][name]) for number in numbers],
                    batch_first=True,
                    padding_value=(pad or 0) if name == "input_ids" else 0,
                ).to(network.device)
                for name in self.tokenizer.model_input_names
                if name in inputs[0]
            }
            with torch.inference_mode():
                output = network(**batch, **options)
            yield numbers, output

    def _batches(self, inputs: Sequence[dict[str, list[int]]], tokens: int) -> Iterator[list[int]]:
        """Of like lengths. BART's classifier also needs all texts of a batch to have equally many end tokens."""
        sizes = [(own["input_ids"].count(self.tokenizer.eos_token_id), len(own["input_ids"])) for own in inputs]
        batch: list[int] = []
        for number in sorted(range(len(inputs)), key=sizes.__getitem__):
            if batch and ((len(batch) + 1) * sizes[number][1] > tokens or sizes[number][0] != sizes[batch[0]][0]):
                yield batch
                batch = []
            batch.append(number)
        if batch:
            yield batch

    def _in_windows(self, text: str) -> list[dict[str, list[int]]]:
        """All of a text, encoded as one input or as several in a row."""
        encoded = self.tokenizer(
            [text],
            truncation=True,
            max_length=self.window,
            return_overflowing_tokens=True,
            return_special_tokens_mask=True,
        )
        windows = [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]
        return windows if windows[0]["input_ids"] else self._in_windows(self.tokenizer.eos_token or ".")

    def _read(self, auto_class: str, **options: Any) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()  # it would list every weight of a head that is not used
        transformers.logging.disable_progress_bar()
        folder = self.folder
        try:
            return getattr(transformers, auto_class).from_pretrained(folder, trust_remote_code=False, **options)
        except (OSError, ValueError, RuntimeError) as error:
            raise AnalysisError(f"the scorer {self.name} does not load: {str(error).splitlines()[0]}") from None

    def _fetched(self, patterns: list[str], revision: str | None) -> Path:
        from huggingface_hub import snapshot_download

        repository = self.name.partition("@")[0]
        try:
            return Path(
                snapshot_download(
                    repository, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_ENGINES
                )
            )
        except Exception as error:  # the Hub's client passes on the errors of two transports, which share no base
            cause = str(error).strip().partition("\n")[0]
            raise AnalysisError(
                f"the scorer {self.name!r} is no folder, and the Hub did not give it ({cause})"
            ) from None


def release() -> None:
    """Free the weights of all scorers, and hand their part of a GPU's memory back."""
    if _LOADED:
        _LOADED.clear()
        gc.collect()
        sys.modules["torch"].cuda.empty_cache()


def _device(weight_bytes: int) -> str:
    """The GPU with the most free memory, if the weights fit beside what JAX holds there."""
    import torch

    free = [torch.cuda.mem_get_info(number)[0] for number in range(torch.cuda.device_count())]
    return f"cuda:{np.argmax(free)}" if max(free, default=0) > weight_bytes + _ROOM_TO_WORK else "cpu"
