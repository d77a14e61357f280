"""The source of a function, without what cannot change its result, in a form that every Python gives alike."""

import ast
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

_IDLE_FIELDS = ("ctx", "kind", "type_comment", "returns", "annotation")


def source_of(code: types.CodeType) -> Any:
    """None if there is none, or if the file was edited after Python read it."""
    linecache.checkcache(code.co_filename)
    codes, definitions = _parsed("".join(linecache.getlines(code.co_filename)))
    return definitions.get((code.co_name, code.co_firstlineno)) if code in codes else None


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    """It, and all the code inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


@functools.lru_cache(maxsize=64)
def _parsed(source: str) -> tuple[list[types.CodeType], dict[tuple[str, int], list[Any]]]:
    """A file's code, and its functions by name and first line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            codes = list(nested(compile(tree, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return [], {}
    definitions: dict[tuple[str, int], list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            definitions.setdefault((getattr(node, "name", "<lambda>"), line), []).append(_essence(node))
    return codes, definitions


def _essence(node: Any) -> Any:
    if isinstance(node, list):
        return [_essence(entry) for entry in node if not _is_idle(entry)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _IDLE_FIELDS)
    return [type(node).__name__, {name: _essence(value) for name, value in fields if value not in (None, [])}]


def _is_idle(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
