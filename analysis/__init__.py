"""Metrics and tables over stored generations. Imports without JAX."""

from analysis.metrics import Measurements, measure

__all__ = ["Measurements", "measure"]
