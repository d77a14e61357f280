"""Reads a transformer's weights from safetensors files, and never holds a second copy of them all."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from lm.architecture import Architecture
from lm.devices.placement import Placement
from lm.errors import ModelError
from lm.families.family import Family
from lm.model.parameters import Parameters, weight_shapes

_FLOATS = ("F64", "F32", "F16", "BF16")
_TENSORS_AT_ONCE = 2


class _Header(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    dtype: str


class Weights:
    """Safetensors files whose headers fit an architecture: no tensor is missing, misshapen or left over."""

    def __init__(self, files: Sequence[Path], family: Family, architecture: Architecture) -> None:
        self._files, self._family, self._architecture = files, family, architecture
        self._headers = {name: header for file in files for name, header in _read_headers(file).items()}
        self._head = family.locate("head.weight").name
        # Arrays with the right shapes and no memory: every stride is zero.
        self._blanks = {
            name: np.broadcast_to(np.int8(0), weight.shape) for name, weight in weight_shapes(architecture).items()
        }
        unused = {name for name in self._headers if not re.fullmatch(family.buffers, name)} - {self._head}
        for name, blank in family.export(self._blanks, architecture):
            self._check(self._spelling(name), blank.shape)
            unused.discard(self._spelling(name))
        if unused:
            raise ModelError(
                f"{files[0].parent} holds tensors that its config.json has no use for: {sorted(unused)[:5]}"
            )

    def fingerprint(self) -> str:
        return fingerprint_files(self._files)

    def read(self, dtype: str, placement: Placement) -> Parameters:
        """The largest tensors go first, while there is most room for their passing copies."""
        if self._architecture.tied_head and self._head in self._headers:
            self._check_tie()

        def place(name: str) -> jax.Array:
            stored = self._family.locate(name)
            tensor = stored.to_ours([self._read(part) for part in stored.names()], self._architecture)
            # A transposed view is left to JAX, which copies it faster than NumPy does.
            where = placement.of_weight(name, tensor.shape)
            return jax.device_put(tensor.astype(dtype, copy=False), where).block_until_ready()

        names = sorted(self._blanks, key=lambda name: -self._blanks[name].size)
        with ThreadPoolExecutor(_TENSORS_AT_ONCE) as pool:
            return dict(zip(names, pool.map(place, names), strict=True))

    def _spelling(self, name: str) -> str:
        short = name.removeprefix(self._family.prefix)
        return short if short in self._headers else name

    def _check(self, name: str, shape: tuple[int, ...]) -> None:
        if (header := self._headers.get(name)) is None:
            raise ModelError(f"the weights in {self._files[0].parent} lack the tensor {name!r}")
        if header.shape != shape:
            raise ModelError(
                f"{header.file}: tensor {name!r} has shape {header.shape}, but config.json implies {shape}"
            )
        if header.dtype not in _FLOATS:
            raise ModelError(f"{header.file}: tensor {name!r} is {header.dtype}. Quantised weights are not supported")

    def _check_tie(self) -> None:
        if not np.array_equal(self._read(self._head), self._read(self._family.locate("embedding.weight").name)):
            raise ModelError(
                f"in {self._files[0].parent}, {self._head!r} differs from the embedding that it is tied to. "
                "Set tie_word_embeddings to false in config.json"
            )

    def _read(self, name: str) -> np.ndarray:
        # Opened anew each time: a file that stays mapped would count towards the process's memory in full.
        name = self._spelling(name)
        with safe_open(self._headers[name].file, framework="numpy") as tensors:
            return tensors.get_tensor(name)


def fingerprint_files(paths: Iterable[Path]) -> str:
    """A digest of the files' content."""
    digest: Any = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _read_headers(file: Path) -> dict[str, _Header]:
    try:
        with safe_open(file, framework="numpy") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
            return {name: _Header(file, tuple(s.get_shape()), s.get_dtype()) for name, s in slices.items()}
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{file} is damaged or incomplete ({error}). Download or save it again") from None
