"""The built-in rules and search methods by name."""

from types import ModuleType

from decoding.piece import Piece
from decoding.rules import history, shaping, truncation
from decoding.search import beam, contrastive, speculative


def pieces_of(module: ModuleType) -> dict[str, type[Piece]]:
    """The rules and search methods that `module` defines, but for those whose names start with an underscore."""
    classes = (value for name, value in vars(module).items() if isinstance(value, type) and not name.startswith("_"))
    return {cls.name: cls for cls in classes if issubclass(cls, Piece) and cls.__module__ == module.__name__}


BUILTIN = {
    name: piece
    for module in (truncation, shaping, history, beam, contrastive, speculative)
    for name, piece in pieces_of(module).items()
}
