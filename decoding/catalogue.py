"""The built-in rules and search methods by name. They are found in their folders, so no list needs an entry."""

import importlib
import pkgutil
from types import ModuleType
from typing import Any

from decoding import rules, search
from decoding.search import method
from decoding.strategies.component import Component


def classes_of(module: ModuleType, base: Any) -> dict[str, Any]:
    """The subclasses of `base` that `module` defines, by their `name`. Private classes are left out."""
    classes: list[Any] = [
        value for name, value in vars(module).items() if isinstance(value, type) and not name.startswith("_")
    ]
    return {cls.name: cls for cls in classes if issubclass(cls, base) and cls.__module__ == module.__name__}


def find_components() -> dict[str, type[Component]]:
    """Import every module of `decoding.rules` and `decoding.search`, and gather what they define."""
    found: dict[str, type[Component]] = {}
    for package in (rules, search):
        for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if entry.name == method.__name__:  # the base classes
                continue
            defined = classes_of(importlib.import_module(entry.name), Component)
            if taken := sorted(defined.keys() & found.keys()):
                raise ImportError(f"{entry.name} defines {', '.join(taken)}, which another module defines too")
            found |= defined
    return found


BUILTIN = find_components()
