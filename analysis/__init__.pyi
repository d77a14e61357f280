from .answers.grader import Grader
from .comparing.comparison import Comparison, compare
from .errors import AnalysisError
from .measuring.measurement import Measurements, measure
from .metrics.base.custom import CorpusMetric, TextMetric
from .reporting import report
from .tables.study import table

__all__ = [
    "AnalysisError",
    "Comparison",
    "CorpusMetric",
    "Grader",
    "Measurements",
    "TextMetric",
    "compare",
    "measure",
    "report",
    "table",
]
