"""95% intervals for one value and for a difference. The prompt is the unit, so its samples count as one draw."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from analysis.statistics.estimate import Estimate
from analysis.statistics.resampling import Values, jackknife_variance, quarters, subset_variance

LEVEL = 0.05
_TAIL = LEVEL / 2
_POWER = 0.8
_ROUNDING = 1e-9  # a relative spread below this is the rounding of sums


class Interval(NamedTuple):
    low: float = math.nan
    high: float = math.nan
    note: str = ""


class Difference(NamedTuple):
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan


def interval(
    estimate: Estimate, bounds: tuple[float, float], *, is_share: bool, is_exponential: bool, may_be_fixed: bool = False
) -> Interval:
    """Bounds on the metric's expectation over as many prompts. `bounds` are the values that it can take.

    A metric `may_be_fixed` if only the strategy can make it the same for all prompts.
    """
    if not math.isfinite(estimate.value):
        return Interval()
    if is_share:
        return _share(estimate)
    variance, freedom = _variance(estimate)
    if not math.isfinite(variance):
        return Interval(note="too few prompts for an interval")
    value, (least, most) = estimate.value, bounds
    if variance <= (_ROUNDING * value) ** 2:
        if may_be_fixed:
            return Interval(value, value)
        # No prompt differed. Up to this share of prompts could, and by as much as the metric allows.
        unseen = unseen_share(estimate.prompts)
        low, high = (value + unseen * (end - value) if math.isfinite(end) else value for end in (least, most))
    elif estimate.left_out is None:
        # Four times the prompts halve the skewness.
        low, high = _student(value, variance, freedom, _skewness(quarters(np.asarray(estimate.on_subsets))) / 2)
    else:
        scale, unscale = (np.log, np.exp) if is_exponential else (np.asarray, np.asarray)
        left_out = scale(estimate.left_out)
        skewness = -_skewness(left_out) / math.sqrt(len(left_out))
        low, high = unscale(_student(float(scale(value)), jackknife_variance(left_out), freedom, skewness))
    held = low, high, *estimate.not_ruled_out
    return Interval(float(max(min(held), least)), float(min(max(held), most)))


def unseen_share(prompts: int) -> float:
    """How common a kind of prompt may be, if none of so many was of that kind."""
    return 1 - _TAIL ** (1 / prompts)


def difference(
    first: Estimate, second: Estimate, *, paired: bool, is_share: bool, span: float = math.inf
) -> Difference:
    """Bounds on `first` minus `second`, and the two-sided p-value of no difference.

    The bounds hold 0 just when p is `LEVEL` or more. `span` is the most by which two values can differ.
    """
    gap = measured = first.value - second.value
    span = 1.0 if is_share else span
    if not paired:
        variance_of = _share_variance if is_share else _variance
        (first_variance, first_freedom), (second_variance, second_freedom) = variance_of(first), variance_of(second)
        variance, freedom = first_variance + second_variance, min(first_freedom, second_freedom)
    elif first.left_out is not None and second.left_out is not None:
        left_out = first.left_out - second.left_out
        variance, freedom = jackknife_variance(left_out), min(first.prompts, second.prompts) - 1
        if is_share and len(left_out) > 1:
            gap, variance, freedom = _bonett_price(gap, left_out)
    elif first.on_subsets is not None and second.on_subsets is not None:
        variance, freedom = subset_variance(first.on_subsets - second.on_subsets, first.prompts)
        variance += first.noise + second.noise
    else:
        return Difference()
    if not (math.isfinite(gap) and math.isfinite(variance) and freedom > 0):
        return Difference()

    error, rounding = math.sqrt(variance), _ROUNDING * max(abs(first.value), abs(second.value))
    if error <= rounding:
        if abs(gap) <= rounding:
            return Difference(0.0, 0.0, 1.0)
        # Every prompt differs by the same amount, which leaves only a sign test. With few, that rules nothing out.
        p = 2.0 ** (1 - min(first.prompts, second.prompts))
        return Difference(gap, gap, p) if p < LEVEL else Difference(-span, span, p)
    margin, p = _quantile(freedom) * error, float(2 * special.stdtr(freedom, -abs(gap) / error))
    return Difference(max(-span, min(measured, gap - margin)), min(span, max(measured, gap + margin)), p)


def prompts_needed(p: float, prompts: int, tests: int) -> float:
    """With how many prompts a gap that has this p-value is found 4 times in 5, as one of so many tests."""
    seen = -special.ndtri(p / 2)
    return prompts * ((special.ndtri(_POWER) - special.ndtri(_TAIL / tests)) / seen) ** 2 if seen > 0 else math.inf


def _bonett_price(gap: float, left_out: Values) -> tuple[float, float, float]:
    """A paired difference of shares, its variance and its degrees of freedom (Bonett and Price, 2012).

    One more disagreement is added each way, so that a few prompts prove nothing.
    """
    count = len(left_out)
    by_prompt = count * gap - (count - 1) * left_out
    widest = np.abs(by_prompt).max()
    added = widest if widest > _ROUNDING else 1
    by_prompt = np.append(by_prompt, [-added, added])
    return by_prompt.mean(), by_prompt.var(ddof=1) / len(by_prompt), count + 1


def _variance(estimate: Estimate) -> tuple[float, float]:
    """NaN where there are too few prompts."""
    if estimate.prompts < 2 or estimate.on_subsets is None:
        return math.nan, 0
    if estimate.left_out is None:
        variance, freedom = subset_variance(estimate.on_subsets, estimate.prompts)
        return variance + estimate.noise, freedom
    return jackknife_variance(estimate.left_out), estimate.prompts - 1


def _student(value: float, variance: float, freedom: float, skewness: float) -> tuple[float, float]:
    """Student's interval, with the side of the longer tail extended by a Cornish-Fisher term."""
    t, error = _quantile(freedom), math.sqrt(variance)
    shift = skewness * (2 * t**2 + 1) / 6
    return value - (t - min(shift, 0)) * error, value + (t + max(shift, 0)) * error


def _skewness(values: Values) -> float:
    return float(((values - values.mean()) ** 3).mean() / values.var() ** 1.5) if values.var() else 0.0


def _share(estimate: Estimate) -> Interval:
    centre, variance = _agresti_coull(estimate)
    margin = special.ndtri(1 - _TAIL) * math.sqrt(variance)
    return Interval(max(0.0, centre - margin), min(1.0, centre + margin))


def _share_variance(estimate: Estimate) -> tuple[float, float]:
    return (_agresti_coull(estimate)[1], math.inf) if estimate.prompts else (math.nan, 0)


def _agresti_coull(estimate: Estimate) -> tuple[float, float]:
    """A share's centre and variance, at the number of independent texts that its variance over prompts implies.

    Few prompts may all be hard, and then vary too little. So half a prompt at 0 and half a one at 1 join the variance.
    """
    share, size = estimate.value, float(estimate.prompts)
    if 0 < share < 1 and (variance := _variance(estimate)[0]) >= 0:
        variance += (share**2 + (1 - share) ** 2) / 2 / size**2
        size = float(np.clip(share * (1 - share) / variance, size, estimate.n))
    added = special.ndtri(1 - _TAIL) ** 2
    centre = (share * size + added / 2) / (size + added)
    return centre, centre * (1 - centre) / (size + added)


def _quantile(freedom: float) -> float:
    return float(special.stdtrit(freedom, 1 - _TAIL))
