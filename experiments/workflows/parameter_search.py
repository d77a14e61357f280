"""The search for one strategy's parameter, as `calibrate` makes it.

A metric is a noisy function of the parameter, so a bisection could take a wrong turn for good. Each round fits a
monotone curve through all the values so far, and tries two more on either side of where it crosses the target.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

import decoding
from decoding.notation import Known
from experiments.errors import ExperimentError

_WIDE_RANGE = 20  # from this ratio of its ends on, a range is searched on a log scale
_NEXT_TRIES = (-1 / 6, 1 / 6)  # in units of the gap between the tried values around the crossing


@dataclasses.dataclass
class ParameterSearch:
    """One family of strategies, with one free parameter."""

    expression: str
    cell: decoding.Strategy
    position: int
    """Which of the cell's rules, or its search method, has the parameter."""
    parameter: str
    tried: list[Any]
    """In ascending order."""

    @classmethod
    def of(cls, expression: str, rules: Known) -> "ParameterSearch":
        cells = decoding.parse(expression, rules)
        free = []
        for position, component in enumerate(cells[0].pieces):
            for field in component.parameters():
                values = {getattr(cell.pieces[position], field.name) for cell in cells}
                if len(values) > 1:
                    free.append((position, field.name, values))
        if len(free) != 1 or not all(type(value) in (int, float) for value in free[0][2]):
            raise ExperimentError(
                f"calibrate cannot search {expression!r}. Give exactly one of its numbers as a list of values to "
                "start from, like --strategy 'top_p([0.8, 0.9, 1.0])'"
            )
        position, parameter, values = free[0]
        return cls(expression, cells[0], position, parameter, sorted(values))

    @property
    def labels(self) -> list[str]:
        return [self.label(value) for value in self.tried]

    def label(self, value: float) -> str:
        components: list[Any] = list(self.cell.pieces)
        components[self.position] = dataclasses.replace(components[self.position], **{self.parameter: value})
        return " | ".join(component.label for component in components)

    def best(self, measured: Mapping[str, float], target: float) -> Any:
        """The parameter at which the metric reaches `target`, or None. `measured` holds the metric by label."""
        return next(iter(self._near_crossing(measured, target, [0])), None)

    def refine(self, measured: Mapping[str, float], target: float) -> None:
        """Add the values for the next round."""
        self.tried = sorted({*self.tried, *self._near_crossing(measured, target, _NEXT_TRIES)})

    def _near_crossing(self, measured: Mapping[str, float], target: float, offsets: Sequence[float]) -> list[Any]:
        """The parameter at the crossing, moved by `offsets` of the gap there. Nothing if there is no crossing."""
        points = [(value, measured[self.label(value)]) for value in self.tried]
        points = [point for point in points if math.isfinite(point[1])]
        if len(points) < 2:
            return []
        x, y = np.array(points).T
        is_wide = 0 < _WIDE_RANGE * self.tried[0] <= self.tried[-1]
        if is_wide:
            x = np.log(x)
        if (crossing := _crossing(x, y, target)) is None:
            return []

        gap = np.diff(x)[np.clip(np.searchsorted(x, crossing) - 1, 0, len(x) - 2)]
        places = np.clip(crossing + gap * np.array([*offsets, -0.5, 0.5]), x[0], x[-1])
        *values, below, above = np.exp(places) if is_wide else places
        # A label has as many digits as resolve a hundredth of the gap.
        digits = None if isinstance(self.tried[0], int) else 2 - math.floor(math.log10(above - below))
        return [min(max(round(float(value), digits), self.tried[0]), self.tried[-1]) for value in values]


def _crossing(x: np.ndarray, y: np.ndarray, target: float) -> float | None:
    """Where a monotone curve through the points reaches `target`. `x` is in ascending order."""
    sign = 1 if np.cov(np.arange(len(x)), y)[0, 1] >= 0 else -1
    fitted = optimize.isotonic_regression(sign * y).x
    if not fitted[0] <= sign * target <= fitted[-1] or fitted[0] == fitted[-1]:
        return None
    levels = pd.Series(x).groupby(fitted).mean()  # neighbours that the fit has pooled stand at their middle
    return float(np.interp(sign * target, levels.index, levels))
