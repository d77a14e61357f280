"""Decoding strategies under `jit`, for any JAX model that offers the `LanguageModel` protocol."""

from decoding import rules as _rules
from decoding.engine import Generation, generate
from decoding.errors import DecodingError, StrategyError
from decoding.notation import SAMPLE as _SAMPLE
from decoding.notation import parse
from decoding.protocol import LanguageModel
from decoding.strategy import Grid, Strategy
from decoding.strategy import Term as _Term

sample = _SAMPLE
greedy = _Term(_rules.Greedy)()
temperature = _Term(_rules.Temperature)
top_k = _Term(_rules.TopK)
top_p = _Term(_rules.TopP)

__all__ = [
    "DecodingError",
    "Generation",
    "Grid",
    "LanguageModel",
    "Strategy",
    "StrategyError",
    "generate",
    "greedy",
    "parse",
    "sample",
    "temperature",
    "top_k",
    "top_p",
]
