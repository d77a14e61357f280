from .comparison import Comparison, compare
from .custom import CorpusMetric, TextMetric
from .errors import AnalysisError
from .measurement import Measurements, measure
from .reporting import report
from .tables import table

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
