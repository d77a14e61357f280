"""Metrics, statistics, tables and figures over stored generations. Imports without JAX."""

from analysis.comparison import Comparison, compare
from analysis.custom import CorpusMetric, TextMetric
from analysis.errors import AnalysisError
from analysis.measurement import Measurements, measure
from analysis.reporting import report
from analysis.tables import table

__all__ = [
    "AnalysisError",
    "Comparison",
    "CorpusMetric",
    "Measurements",
    "TextMetric",
    "compare",
    "measure",
    "report",
    "table",
]
