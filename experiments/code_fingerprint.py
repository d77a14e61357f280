"""A fingerprint of what a user's class does, whether it comes from a file or from a notebook.

It covers the class's bytecode and attributes, and whatever they use of their own module: functions, classes and values.
Comments, docstrings, layout and the module's other definitions do not count. What is imported counts by its name alone.
"""

import bisect
import contextlib
import dis
import functools
import re
import types
from typing import Any

import jax
import numpy as np
import xxhash

from experiments.digest import digest

_SPECIAL_METHODS = ("__call__", "__post_init__")  # Python and dataclasses add the others
_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def fingerprint(cls: type) -> str:
    """It is comparable within one minor version of Python, whose bytecode changes between them."""
    return digest(_Describer(cls.__module__).describe(cls))


class _Describer:
    """Turns values into what JSON can hold."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._open: list[int] = []

    def describe(self, value: Any) -> Any:
        if id(value) in self._open:  # it refers to itself
            return ["cycle", self._open.index(id(value))]
        self._open.append(id(value))
        try:
            return self._by_kind(value)
        finally:
            self._open.pop()

    def _by_kind(self, value: Any) -> Any:
        match value:
            case types.ModuleType():
                return value.__name__
            case type() | types.FunctionType() if not self._is_own(value):
                # An imported function may have been made from values of this module.
                return [_home_of(value), value.__qualname__, self.describe(_closed_over(value))]
            case type():
                members = {k: v for k, v in vars(value).items() if k in _SPECIAL_METHODS or not k.startswith("__")}
                return self.describe([value.__bases__, sorted(members.items())])
            case types.FunctionType():
                return self._function(value)
            case types.MethodType():
                return self.describe([value.__func__, value.__self__])
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case property():
                return self.describe(value.fget)
            case functools.cached_property():
                return self.describe(value.func)
            case dict():
                return self.describe(list(value.items()))
            case list() | tuple():
                return [self.describe(entry) for entry in value]
            case set() | frozenset():
                return sorted(digest(self.describe(entry)) for entry in value)
            case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                return self.describe(jax.random.key_data(value))
        return self._object(value)

    def _is_own(self, definition: type | types.FunctionType) -> bool:
        """Under a bare `exec`, a function has no module, and a class claims to be from `builtins`."""
        is_compiled = isinstance(definition, type) and not definition.__flags__ & _DEFINED_IN_PYTHON
        return definition.__module__ in (self._module, None) and not is_compiled

    def _object(self, value: Any) -> Any:
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            content = (
                self.describe(array.tolist()) if array.dtype == object else xxhash.xxh3_64_hexdigest(array.tobytes())
            )
            return [str(array.dtype), array.shape, content]
        if hasattr(value, "__wrapped__"):  # as under jax.jit, functools.cache and staticmethod
            return [type(value).__name__, self.describe(value.__wrapped__)]
        if self._is_own(type(value)) or isinstance(value, types.SimpleNamespace):
            return self.describe([type(value), getattr(value, "__dict__", None) or _ADDRESS.sub("", repr(value))])
        return _ADDRESS.sub("", repr(value))

    def _function(self, function: types.FunctionType) -> Any:
        values = self.describe([function.__defaults__, function.__kwdefaults__, _closed_over(function)])
        return [self._code(function.__code__, function.__globals__), values]

    def _code(self, code: types.CodeType, scope: dict[str, Any]) -> Any:
        """Python adds instructions that do nothing to mark lines, so jumps are counted without them."""
        steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
        offsets = [step.offset for step in steps]

        def argument(step: dis.Instruction) -> Any:
            if step.opcode in dis.hasjrel:
                return bisect.bisect_left(offsets, step.argval)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                return self.describe(scope[step.argval])
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            return self._code(value, scope) if isinstance(value, types.CodeType) else self.describe(value)

        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return [parameters, [[step.opname, argument(step)] for step in steps]]


def _closed_over(function: object) -> list[Any]:
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            values.append(cell.cell_contents)
    return values


def _home_of(definition: type | types.FunctionType) -> str:
    """Its module. Ours count by their package, since a release may move a definition within that."""
    package = str(definition.__module__).partition(".")[0]
    return package if package in ("analysis", "decoding", "experiments", "lm") else definition.__module__
