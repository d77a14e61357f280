"""The one place where a study's weights are loaded."""

from collections.abc import Sequence

from lm import Checkpoint
from lm.devices.placement import Placement
from lm.footprint import ModelFootprint
from lm.model.parameters import resolve_dtype
from lm.model.transformer import Transformer

_Key = tuple[str, str | None, str, Placement]


class ModelLoader:
    """Keeps the models that were last asked for, and no others. The memory plan counts on that."""

    def __init__(self, dtype: str, weight_shards: int | str = "auto") -> None:
        resolve_dtype(dtype)  # raises if it is unknown
        self.dtype, self._weight_shards = dtype, weight_shards
        self._loaded: dict[_Key, Transformer] = {}

    def beside(self, dtype: str, weight_shards: int | str) -> "ModelLoader":
        """A loader with other settings, for which the two count as one."""
        other = ModelLoader(dtype, weight_shards)
        other._loaded = self._loaded
        return other

    def placement(self, checkpoints: Sequence[Checkpoint]) -> Placement:
        """How these models lie on the devices when they are loaded together."""
        weight_bytes = sum(checkpoint.weight_bytes(self.dtype) for checkpoint in checkpoints)
        return Placement.fitting(weight_bytes, self._weight_shards)

    def footprints(self, checkpoints: Sequence[Checkpoint]) -> list[ModelFootprint]:
        placement = self.placement(checkpoints)
        return [ModelFootprint(model.architecture, model.dtype(self.dtype), placement) for model in checkpoints]

    def load(self, checkpoints: Sequence[Checkpoint]) -> list[Transformer]:
        """Free every other model first, and then read those of these that are not loaded yet."""
        placement = self.placement(checkpoints)
        keys = [(model.name, model.files.commit, model.dtype(self.dtype), placement) for model in checkpoints]
        for key in self._loaded.keys() - keys:
            del self._loaded[key]
        for key, checkpoint in zip(keys, checkpoints, strict=True):
            if key not in self._loaded:
                self._loaded[key] = checkpoint.load(self.dtype, placement)
        return [self._loaded[key] for key in keys]

    def holds(self, checkpoint: Checkpoint) -> bool:
        return any(name == checkpoint.name for name, *_ in self._loaded)

    def release(self) -> None:
        self._loaded.clear()
