"""Reads a metric's name with its arguments, as in `watermark_z(0.5)`. It is parsed, and never evaluated."""

import ast
import inspect
import itertools
import typing
import warnings
from collections.abc import Iterator
from typing import Any

import pydantic

from analysis.errors import AnalysisError, failure_of
from analysis.metrics.base.custom import CustomMetric

_MOST_IN_A_GRID = 100
_STRICT = pydantic.ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def name_in(expression: str) -> str:
    return expression.partition("(")[0].strip()


def usage(cls: type[CustomMetric]) -> str:
    fields = cls.signature().parameters.values()
    return _call(cls.name, [str(field.replace(annotation=field.empty)) for field in fields])


def instances(expression: str, cls: type[CustomMetric]) -> Iterator[tuple[str, CustomMetric]]:
    """Each with its label. As for a rule, a list makes a grid, and the label is the one spelling of equal calls."""
    try:
        given = _arguments(expression, cls)
        grid = [value if isinstance(value, list) else [value] for value in given.values()]
        if (
            not 0
            < len(calls := list(itertools.islice(itertools.product(*grid), _MOST_IN_A_GRID + 1)))
            <= _MOST_IN_A_GRID
        ):
            raise ValueError(f"its lists must give 1 to {_MOST_IN_A_GRID} metrics")
        checked = [
            {name: _checked(cls, name, value) for name, value in zip(given, call, strict=True)} for call in calls
        ]
    except (TypeError, ValueError) as error:
        raise AnalysisError(f"the metric {expression[:200]!r}: {error}. Write it like {usage(cls)}") from None
    for values in checked:
        spelled = [
            repr(values[name]) if field.default is field.empty else f"{name}={values[name]!r}"
            for name, field in cls.signature().parameters.items()
            if name in values and values[name] != field.default
        ]
        try:
            instance = cls(**values)
        except Exception as error:
            raise AnalysisError(f"the metric {cls.name}{failure_of(error, __file__)}") from error
        yield _call(cls.name, spelled), instance


def _arguments(expression: str, cls: type[CustomMetric]) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(expression.strip() if "(" in expression else "_()", mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        is_open = expression.count("(") > expression.count(")")
        advice = "Inside [ ] in YAML, put quotes around an entry that has a comma" if is_open else "Quote text"
        raise ValueError(f"it is not a call. {advice}") from None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError("it is not one call")
    try:
        args = list(map(ast.literal_eval, call.args))
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (ValueError, TypeError):
        raise ValueError("an argument must be a plain value, or a list of them. Quote text") from None
    if len(named) < len(call.keywords):
        raise ValueError("it names an argument twice")
    return dict(cls.signature().bind(*args, **named).arguments)


def _checked(cls: type[CustomMetric], name: str, value: Any) -> Any:
    """In the annotated type. A range in the annotation, as `decoding.Probability` has, must hold it."""
    if (hint := cls.signature().parameters[name].annotation) is inspect.Parameter.empty:
        return value
    if isinstance(hint, str):
        owner = cls if cls.__init__ is CustomMetric.__init__ else cls.__init__
        hint = typing.get_type_hints(owner, include_extras=True)[name]
    try:
        value = pydantic.TypeAdapter(hint, config=_STRICT).validate_python(value)
    except pydantic.ValidationError as error:
        raise ValueError(f"{name} {error.errors()[0]['msg'].replace('Input should', 'must')}, not {value!r}") from None
    for allowed in getattr(hint, "__metadata__", ()):
        if isinstance(allowed, typing.Container) and not isinstance(allowed, str) and value not in allowed:
            raise ValueError(f"{name} must be {allowed}, not {value!r}")
    return value


def _call(name: str, arguments: list[str]) -> str:
    return f"{name}({', '.join(arguments)})" if arguments else name
