"""A model's scores and features of texts, computed once and kept in the run folder's `scores/`.

An entry is found by the fingerprints of the model and of the token ids, so it can never be stale.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from rich.console import Console

import lm
from analysis.runs.folder import RunFolder
from experiments.digest import digest
from experiments.measuring.score_files import ScoreFiles
from experiments.models.loader import ModelLoader
from experiments.planning.capacity import Peak, refuse_oversized, scoring_peak
from experiments.planning.division import split_evenly
from experiments.progress import token_progress
from lm.model.transformer import Transformer

_TEXTS_PER_FILE = 128

Ids = Sequence[int]
Pair = tuple[Ids, Ids]
"""What comes before a text, and the text."""
_Compute = Callable[..., Any]
"""Takes the model, pairs and any helpers, and gives an entry for each pair. An entry has one array for each column."""


class ModelOutputs:
    """The weights are loaded only when an entry is missing."""

    def __init__(self, checkpoint: lm.Checkpoint, loader: ModelLoader, folder: RunFolder, console: Console) -> None:
        self._checkpoint, self._loader, self._console = checkpoint, loader, console
        self._files = functools.cache(functools.partial(ScoreFiles, folder, digest(self.identity(checkpoint))))

    def scores(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[lm.Scores]:
        def compute(model: Transformer, pairs: Sequence[Pair]) -> Any:
            return lm.score(model, [prompt for prompt, _ in pairs], [ids for _, ids in pairs])

        pairs = list(zip(prompts, continuations, strict=True))
        return [lm.Scores(*entry) for entry in self.find("Scoring", "logprobs", lm.Scores._fields, pairs, compute)]

    def add_scores(self, rows: Sequence[dict[str, Any]]) -> None:
        """A text that is too long gets none. Only a user's metric can meet one, since the others refuse it."""
        context = self._checkpoint.architecture.context_length
        fitting = [row for row in rows if len(row["prompt_tokens"]) + len(row["tokens"]) <= context]
        scores = self.scores([row["prompt_tokens"] for row in fitting], [row["tokens"] for row in fitting])
        for row, own in zip(fitting, scores, strict=True):
            row.update(own._asdict())

    def features(self, texts: Sequence[Ids]) -> list[np.ndarray]:
        """An empty text gets an empty array."""

        def compute(model: Transformer, pairs: Sequence[Pair]) -> Any:
            return lm.features(model, [[*start, *ids] for start, ids in pairs])[:, None]

        pairs: list[Pair] = [(self._checkpoint.tokenizer.start_ids, ids) for ids in texts if len(ids)]
        found = iter(self.find("Features", "features", ["features"], pairs, compute))
        return [next(found)[0] if len(ids) else np.zeros(0, np.float32) for ids in texts]

    def find(
        self,
        title: str,
        kind: str,
        columns: Sequence[str],
        pairs: list[Pair],
        compute: _Compute,
        helpers: Sequence[lm.Checkpoint] = (),
    ) -> list[Any]:
        """The entry of each pair, from the folder `kind` or else from `compute`."""
        keys, known = list(map(_key, pairs)), self._files(kind).entries
        if missing := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}:
            self._compute_and_store(title, kind, columns, missing, compute, helpers)
        return [known[key] for key in keys]

    def identity(self, checkpoint: lm.Checkpoint) -> Any:
        """What decides a model's outputs."""
        return [checkpoint.fingerprints, checkpoint.dtype(self._loader.dtype)]

    def lacks(self, kind: str, pairs: list[Pair]) -> bool:
        return not self._files(kind).entries.keys() >= set(map(_key, pairs))

    def _compute_and_store(
        self,
        title: str,
        kind: str,
        columns: Sequence[str],
        missing: dict[str, Pair],
        compute: _Compute,
        helpers: Sequence[lm.Checkpoint],
    ) -> None:
        lengths = {key: len(first) + len(second) for key, (first, second) in missing.items()}
        refuse_oversized([peak_of(self._checkpoint, self._loader, max(lengths.values()))])
        model, *others = self._loader.load([self._checkpoint, *helpers])
        with token_progress(self._console, f"{title}, {self._checkpoint.name}", len(missing)) as advance:
            # Texts of about one length share a pass through the model.
            for keys in split_evenly(sorted(missing, key=lambda key: (lengths[key], key)), _TEXTS_PER_FILE):
                entries = compute(model, [missing[key] for key in keys], *others)
                self._files(kind).add(dict(zip(keys, entries, strict=True)), columns, pa.list_(pa.float32()))
                advance(sum(len(missing[key][1]) for key in keys), len(keys))


def _key(pair: Pair) -> str:
    return xxhash.xxh3_128_hexdigest(np.array([*pair[0], -1, *pair[1]], "<i4").tobytes())


def peak_of(checkpoint: lm.Checkpoint, loader: ModelLoader, longest: int) -> Peak:
    """What a model needs to read texts of up to `longest` tokens."""
    (footprint,) = loader.footprints([checkpoint])
    return scoring_peak(checkpoint.name, footprint, longest)
