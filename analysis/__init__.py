"""Metrics, statistics, tables and figures over stored generations. Imports without JAX."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that no command waits for what it never needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
