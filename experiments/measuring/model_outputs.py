"""A model's scores and features of texts, computed once and kept in the run folder's `scores/`.

An entry is found by the fingerprints of the model and of the token ids, so it can never be stale.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from rich.console import Console

import lm
from analysis.runs.folder import parts, read_parquet
from experiments.planning.batches import split_evenly
from experiments.planning.capacity import Peak, refuse_oversized, scoring_peak
from experiments.progress import token_progress
from experiments.settings.config import MetricSettings
from experiments.storage.files import write_parquet
from experiments.storage.writer import digest
from lm.devices.placement import Placement
from lm.footprint import ModelFootprint
from lm.model.parameters import resolve_dtype
from lm.model.transformer import Transformer

_TEXTS_PER_PART = 128

Ids = Sequence[int]
_Pair = tuple[Ids, Ids]


class ModelOutputs:
    """The weights are loaded only when an entry is missing."""

    def __init__(self, checkpoint: lm.Checkpoint, settings: MetricSettings, folder: Path, console: Console) -> None:
        self._checkpoint, self._settings, self._console = checkpoint, settings, console
        self._folder = folder / "scores" / digest([checkpoint.fingerprints, resolve_dtype(settings.dtype)])

    def scores(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[lm.Scores]:
        def compute(pairs: Sequence[_Pair]) -> Any:
            return lm.score(self._model, [prompt for prompt, _ in pairs], [ids for _, ids in pairs])

        pairs = list(zip(prompts, continuations, strict=True))
        return [lm.Scores(*entry) for entry in self._find("Scoring", lm.Scores._fields, pairs, compute)]

    def features(self, texts: Sequence[Ids]) -> list[np.ndarray]:
        """An empty text gets an empty array."""

        def compute(pairs: Sequence[_Pair]) -> Any:
            return lm.features(self._model, [[*start, *ids] for start, ids in pairs])[:, None]

        pairs: list[_Pair] = [(self._checkpoint.tokenizer.start_ids, ids) for ids in texts if len(ids)]
        found = iter(self._find("Features", ["features"], pairs, compute))
        return [next(found)[0] if len(ids) else np.zeros(0, np.float32) for ids in texts]

    @functools.cached_property
    def _model(self) -> Transformer:
        return self._checkpoint.load(self._settings.dtype, _footprint(self._checkpoint, self._settings).placement)

    def _find(
        self,
        title: str,
        columns: Sequence[str],
        pairs: list[_Pair],
        compute: Callable[[Sequence[_Pair]], Any],
    ) -> list[Any]:
        folder = self._folder / columns[0]
        keys = [xxhash.xxh3_128_hexdigest(np.array([*first, -1, *second], "<i4").tobytes()) for first, second in pairs]
        known: dict[str, Any] = {}
        for part in parts(folder):
            known |= {row[0]: row[1:] for row in read_parquet(part).to_pandas().itertuples(index=False)}
        lacking = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}
        # Texts of about one length share a pass through the model.
        by_length = sorted(lacking, key=lambda key: (sum(map(len, lacking[key])), key))
        if by_length:
            refuse_oversized([peak_of(self._checkpoint, self._settings, sum(map(len, lacking[by_length[-1]])))])
        with token_progress(self._console, f"{title}, {self._checkpoint.name}", len(lacking)) as advance:
            for batch in split_evenly(by_length, _TEXTS_PER_PART):
                entries = compute([lacking[key] for key in batch])
                arrays = (pa.array(values, pa.list_(pa.float32())) for values in zip(*entries, strict=True))
                folder.mkdir(parents=True, exist_ok=True)
                write_parquet(folder / f"{digest(batch)}.parquet", pa.table([batch, *arrays], ["key", *columns]))
                known |= zip(batch, entries, strict=True)
                advance(sum(len(lacking[key][1]) for key in batch), len(batch))
        return [known[key] for key in keys]


def peak_of(checkpoint: lm.Checkpoint, settings: MetricSettings, longest: int) -> Peak:
    """What a model needs to read texts of up to `longest` tokens."""
    return scoring_peak(checkpoint.name, _footprint(checkpoint, settings), longest)


def _footprint(checkpoint: lm.Checkpoint, settings: MetricSettings) -> ModelFootprint:
    placement = Placement.fitting(checkpoint.weight_bytes(settings.dtype), settings.weight_shards)
    return ModelFootprint(checkpoint.architecture, resolve_dtype(settings.dtype), placement)
