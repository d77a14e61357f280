"""The process in which math-verify reads formulas. It takes a question from each line, and writes the answer."""

import dataclasses
import faulthandler
import functools
import json
import os
import sys
import zlib
from typing import Any

_ORPHANED = 600
"""Seconds after which it ends itself in the middle of a question, in case its parent was killed."""


@functools.lru_cache(maxsize=4096)
def parse(formula: str) -> list[Any]:
    """The expression, if there is one, and its text."""
    import math_verify

    # Only the LaTeX parser: the one for plain expressions hands its text to `eval`. Its units include the t of `4t`.
    latex = math_verify.LatexExtractionConfig()
    latex = dataclasses.replace(
        latex, normalization_config=dataclasses.replace(latex.normalization_config, units=False)
    )
    return list(math_verify.parse(rf"\boxed{{{formula}}}", [latex], parsing_timeout=None))


def same(expected: str, given: str) -> bool:
    """math-verify rounds to six decimals, which makes all small numbers equal. So their values must agree too."""
    import math_verify

    if not math_verify.verify(parse(expected), parse(given), timeout_seconds=None):
        return False
    if "%" in expected + given or any(">" in str(parse(f)[0]) or "<" in str(parse(f)[0]) for f in (expected, given)):
        return True
    wanted, found = (sorted(map(abs, _numbers(parse(formula)[0]))) for formula in (expected, given))
    return len(wanted) != len(found) or all(abs(a - b) <= 1e-5 * a + 1e-100 for a, b in zip(wanted, found, strict=True))


def key(formula: str) -> str:
    """Its value, with an arbitrary number for each variable."""
    return _key(parse(formula)[0]) if parse(formula) else formula


def _key(expression: Any) -> str:
    import sympy

    expression = _solved(expression)
    if (value := _value(expression)) is not None:
        real, imaginary = value.as_real_imag()
        return f"{real.evalf(20)} {imaginary.evalf(20)}i" if imaginary else str(real)
    if isinstance(expression, sympy.MatrixBase):
        return f"{expression.shape}{[_key(entry) for entry in expression]}"
    if isinstance(expression, sympy.core.relational.Relational):
        expression = expression.canonical
    if not (parts := [_key(part) for part in getattr(expression, "args", ())]):
        return str(expression)
    is_unordered = isinstance(expression, sympy.FiniteSet | sympy.Union | sympy.And | sympy.Or)
    return f"{type(expression).__name__}{sorted(parts) if is_unordered else parts}"


def _numbers(expression: Any) -> list[Any]:
    """The values of an expression, or of the entries of a set, a tuple, an interval or a matrix."""
    import sympy

    if (value := _value(expression := _solved(expression))) is not None:
        return [value]
    if isinstance(expression, sympy.MatrixBase):
        return [number for entry in expression for number in _numbers(entry)]
    if isinstance(expression, sympy.Set | sympy.Tuple):
        return [number for part in expression.args for number in _numbers(part)]
    return []


def _solved(expression: Any) -> Any:
    """`x = 5` is 5."""
    import sympy

    return expression.rhs if isinstance(expression, sympy.Eq) and expression.lhs.is_Symbol else expression


def _value(expression: Any) -> Any:
    import sympy

    if not isinstance(expression, sympy.Expr) or isinstance(expression, sympy.MatrixBase):
        return None
    try:
        exact = expression.xreplace({x: sympy.Rational(str(x)) for x in expression.atoms(sympy.Float)})
        points = {x: 1 + sympy.Rational(zlib.crc32(str(x).lower().encode()), 2**32) for x in exact.free_symbols}
        value = exact.doit().xreplace(points).evalf(30)
        parts = value.as_real_imag()
    except Exception:  # sympy has no one error for what it cannot evaluate
        return None
    if not all(part.is_Number and part.is_finite for part in parts):
        return None
    real, imaginary = (part if part.is_zero or part._prec > 1 else 0 for part in parts)  # else it cancelled to nothing
    return sympy.sympify(real + imaginary * sympy.I)


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # nothing that a library prints may pass for an answer
    try:
        same(r"\frac{x}{2}", "0.5x")  # the first call builds the parser, which is not to count against a text
    except Exception as error:
        print(repr(error), file=answers, flush=True)
        return
    print(os.getpid(), file=answers, flush=True)
    for line in sys.stdin:
        kind, *formulas = json.loads(line)
        faulthandler.dump_traceback_later(_ORPHANED, exit=True)
        try:
            answer = same(*formulas) if kind == "same" else key(*formulas)
        except Exception:  # as in math-verify, what cannot be worked out equals only itself
            answer = False if kind == "same" else formulas[0]
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
