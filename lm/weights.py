"""Fills a transformer from safetensors files, one tensor at a time."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from lm.architecture import Architecture
from lm.errors import ModelError
from lm.families import Family, Stored
from lm.transformer import Transformer, outline, parameters

_FLOATS = ("F64", "F32", "F16", "BF16")


class _Header(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    dtype: str


class Weights:
    """Safetensors files whose headers fit an architecture: no tensor is missing, misshapen or left over."""

    def __init__(self, files: Sequence[Path], family: Family, architecture: Architecture) -> None:
        self._files, self._family, self._architecture = files, family, architecture
        self._headers = {name: header for file in files for name, header in _read_headers(file).items()}
        # A tied output layer may be stored a second time.
        unused = {name for name in self._headers if not re.fullmatch(family.buffers, name)}
        unused.discard(f"{family.tensors['head'].name}.weight")
        for parameter, stored, name in self._match(outline(architecture)):
            self._check(name, parameter.shape[::-1] if stored.transposed else parameter.shape)
            unused.discard(name)
        if unused:
            raise ModelError(
                f"{files[0].parent} holds tensors that its config.json has no use for: {sorted(unused)[:5]}"
            )

    def fingerprint(self) -> str:
        """A digest of the files' content."""
        digest: Any = xxhash.xxh3_128()
        for path in self._files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def load(self) -> Transformer:
        model = outline(self._architecture)
        for parameter, stored, name in self._match(model):
            tensor = self._read(name)
            parameter.set_value(jnp.asarray(tensor.T if stored.transposed else tensor, jnp.float32).block_until_ready())
        return model

    def _match(self, model: Transformer) -> Iterator[tuple[Any, Stored, str]]:
        """Each parameter of `model`, with how and under what name it is stored."""
        for (*module, kind), parameter in parameters(model).items():
            stored = self._family.tensors[".".join("{}" if isinstance(part, int) else part for part in module)]
            name = f"{stored.name.format(*(part for part in module if isinstance(part, int)))}.{kind}"
            short = name.removeprefix(self._family.prefix)
            yield parameter, stored, short if short in self._headers else name

    def _check(self, name: str, shape: tuple[int, ...]) -> None:
        if (header := self._headers.get(name)) is None:
            raise ModelError(f"the weights in {self._files[0].parent} lack the tensor {name!r}")
        if header.shape != shape:
            raise ModelError(
                f"{header.file}: tensor {name!r} has shape {header.shape}, but config.json implies {shape}"
            )
        if header.dtype not in _FLOATS:
            raise ModelError(f"{header.file}: tensor {name!r} is {header.dtype}. Quantised weights are not supported")

    def _read(self, name: str) -> np.ndarray:
        # Opened anew each time: a file that stays mapped would count towards the process's memory in full.
        with safe_open(self._headers[name].file, framework="numpy") as tensors:
            return tensors.get_tensor(name)


def _read_headers(file: Path) -> dict[str, _Header]:
    try:
        with safe_open(file, framework="numpy") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
            return {name: _Header(file, tuple(s.get_shape()), s.get_dtype()) for name, s in slices.items()}
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{file} is damaged or incomplete ({error}). Download or save it again") from None
