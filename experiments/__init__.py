"""From a config to a run folder and its table."""

import importlib.util
from pathlib import Path

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that no command waits for what it never needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _refuse_hidden_packages() -> None:
    """Our packages have common names, and a user's file of the same name takes precedence."""
    for package in ("analysis", "decoding", "lm"):
        spec = importlib.util.find_spec(package)
        ours = Path(__file__).resolve().parent.parent / package / "__init__.py"
        if spec and spec.origin and Path(spec.origin).resolve() != ours:
            raise ImportError(f"{spec.origin} hides decodelab's package {package!r}. Rename it, or work elsewhere")


_refuse_hidden_packages()
