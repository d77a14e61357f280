"""The built-in rules and search methods by name."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from decoding.rules import history, shaping, truncation
from decoding.search import beam, contrastive, speculative
from decoding.strategies.component import Piece


def classes_of(module: ModuleType, base: Any) -> dict[str, Any]:
    """The subclasses of `base` that `module` defines, by their `name`, unless theirs starts with an underscore."""
    classes: Iterable[Any] = (
        value for name, value in vars(module).items() if isinstance(value, type) and not name.startswith("_")
    )
    return {cls.name: cls for cls in classes if issubclass(cls, base) and cls.__module__ == module.__name__}


BUILTIN: dict[str, type[Piece]] = {
    name: piece
    for module in (truncation, shaping, history, beam, contrastive, speculative)
    for name, piece in classes_of(module, Piece).items()
}
