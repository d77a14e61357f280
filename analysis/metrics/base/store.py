"""Where the values that are costly to compute are looked up, text by text."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xxhash

from analysis.scorers.scorer import Score

_TEXTS_AT_ONCE = 256


class Job(NamedTuple):
    """One way to turn inputs into scores."""

    title: str
    """For a progress bar."""
    identity: Sequence[Any]
    """All that decides a score, beside its input."""
    compute: Callable[[list[Any]], Sequence[Score]]
    plugin: type | None = None
    """The user's class, whose code decides it too."""


class Store:
    """This one keeps nothing. A run's keeps them in its folder."""

    def scores(self, job: Job, inputs: Sequence[Any], keys: Sequence[str] = ()) -> list[Score]:
        """The inputs are known by their content, or else by `keys`."""
        keys, known = keys or list(map(key_of, inputs)), self._known(job)
        missing = {key: given for key, given in zip(keys, inputs, strict=True) if key not in known}
        for computed in self._computed(job, missing) if missing else ():
            known.update(computed)
        return [known[key] for key in keys]

    def warn(self, sentence: str) -> None:
        """A metric's note says this too. It is for a reward, whose notes nobody sees."""

    def _known(self, job: Job) -> dict[str, Score]:
        return {}

    def _computed(self, job: Job, missing: dict[str, Any]) -> Iterator[dict[str, Score]]:
        keys = list(missing)
        for start in range(0, len(keys), _TEXTS_AT_ONCE):
            batch = keys[start : start + _TEXTS_AT_ONCE]
            yield dict(zip(batch, job.compute([missing[key] for key in batch]), strict=True))


def key_of(value: Any) -> str:
    """A digest of content. Another cell's rows can change a column's type, so numbers and nulls have one spelling."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return xxhash.xxh3_128_hexdigest(value.astype("<f8").tobytes())
    if isinstance(value, dict):
        value = sorted((str(name), key_of(entry)) for name, entry in value.items())
    elif isinstance(value, list | tuple | np.ndarray):
        value = list(map(key_of, value))
    elif pd.isna(value):
        value = None
    elif isinstance(value, int | np.number | np.bool_) and float(value) == value:
        value = float(value)
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())
