"""Metrics that are classes: a user's own, and the built-in ones that take arguments."""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, failure_of
from analysis.metrics.base.estimators import of_corpus, of_mean
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.store import Job, key_of
from analysis.metrics.base.texts import NO_VALUE, Texts
from analysis.scorers.scorer import Score
from analysis.statistics.estimate import Estimate
from analysis.text.plain_text import snake_case

T = TypeVar("T")


class MetricFailed(AnalysisError):
    """A user's metric raised an error, or gave no number."""


class CustomMetric:
    """A subclass declares its arguments as annotated fields, or else writes `__init__`."""

    name: ClassVar[str]
    """The name in a config: the class's name in snake case."""
    direction: ClassVar[int] = 0
    """1 if more means better or more diverse text, -1 if less does."""
    decimals: ClassVar[int | None] = None
    """By default 3, and 1 for a percentage."""
    needs_model: ClassVar[bool] = True
    """False if it reads neither `logprobs` nor `entropy`, which spares `score` from loading the model for it."""

    def __init_subclass__(cls) -> None:
        cls.name = snake_case(cls.__name__)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if type(self).__init__ is CustomMetric.__init__:
            vars(self).update(self.signature().bind(*args, **kwargs).arguments)

    def __call__(self, given: Any, /) -> Any:
        raise NotImplementedError("it defines no __call__")

    @classmethod
    def signature(cls) -> inspect.Signature:
        """Its arguments."""
        if cls.__init__ is not CustomMetric.__init__:
            return inspect.signature(cls)
        fields = [
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=getattr(cls, name, inspect.Parameter.empty),
                annotation=hint,
            )
            for base in reversed(cls.__mro__)
            for name, hint in inspect.get_annotations(base).items()
            if not (name.startswith("_") or name == "name" or hasattr(TextMetric, name) or "ClassVar" in str(hint))
        ]
        by_name = {field.name: field for field in fields}
        return inspect.Signature(sorted(by_name.values(), key=lambda field: field.default is not field.empty))

    @classmethod
    def summary(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    def describe(self, label: str) -> Metric:
        """`label` is its name with its arguments."""
        share = getattr(self, "is_share", False)
        return Metric(
            lambda texts: self._estimate(texts, label),
            label,
            (1 if share else 3) if self.decimals is None else self.decimals,
            reads=(),
            bounds=(0.0, 1.0) if share else (-math.inf, math.inf),
            is_percent=share,
            is_share=share,
            direction=self.direction,
            summary=self.summary(),
            may_read=("logprobs", "entropy") if self.needs_model else (),
            is_of_one_text=isinstance(self, TextMetric),
            plugin=type(self),
        )

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        raise NotImplementedError

    def _guarded(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except Exception as error:
            raise MetricFailed(f"the metric {self.name}{failure_of(error, __file__)}") from error


class TextMetric(CustomMetric):
    """A mean over texts. `__call__` takes one row, with its columns as attributes, and gives a number or None."""

    is_share: ClassVar[bool] = False
    """Whether the numbers are True or False, and the mean a percentage."""
    is_costly: ClassVar[bool] = False
    """Whether a run stores each text's value, and computes it again only if the row or the metric has changed."""

    def batch(self, rows: pd.DataFrame) -> Sequence[Any]:
        """A number or None for each row. Write this in place of `__call__` where many texts at once are faster."""
        return [self(row) for row in rows.itertuples(index=False)]

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        rows = texts.for_users

        def scores(places: list[int]) -> list[Score]:
            return [Score(np.array([value])) for value in self._guarded(lambda: self._numbers(rows.iloc[places]))]

        if self.is_costly:
            job, keys = (
                Job(f"{label}, {texts.label}", [label], scores, type(self)),
                list(map(key_of, rows.to_dict("records"))),
            )
            values = np.array([score.values[0] for score in texts.store.scores(job, range(len(rows)), keys)])
        else:
            values = self._guarded(lambda: self._numbers(rows))
        if self.is_share and ((values < 0) | (values > 1)).any():
            raise MetricFailed(f"the metric {self.name} is a share, so its values must be from 0 to 1")
        return of_mean(texts, values, "no text has a value", texts.note(np.isnan(values).sum(), NO_VALUE))

    def _numbers(self, rows: pd.DataFrame) -> Any:
        if len(values := list(self.batch(rows.reset_index(drop=True)))) != len(rows):
            raise ValueError(f"batch gave {len(values)} values for {len(rows)} rows")
        return np.array(list(map(_number, values)))


class CorpusMetric(CustomMetric):
    """A number for many texts together. `__call__` takes a DataFrame: a cell's rows, and then 320 subsets of them."""

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        def of(rows: pd.DataFrame) -> float:
            return self._guarded(lambda: _number(self(rows)))

        order = np.lexsort((texts.turn, texts.prompt))
        rows, members = texts.for_users.iloc[order], texts.members[order].T
        if math.isnan(value := of(rows.copy())):
            return Estimate.missing(len(texts), "the metric gave no value")
        try:
            values = [of(rows[member > 0]) if member.any() else math.nan for member in members[1:]]
        except MetricFailed as error:
            return Estimate(value, len(texts), f"no interval, since on a subset of the prompts {error}")
        return of_corpus(texts, np.array([value, *values]))


def _number(value: Any) -> float:
    if value is not None and (not isinstance(value, numbers.Real | np.bool_) or math.isinf(value)):
        raise TypeError(f"it must return a finite number or None, not {repr(value)[:60]}")
    return math.nan if value is None else float(value)
