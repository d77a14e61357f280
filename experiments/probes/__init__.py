"""Small experiments on why decoding behaves as it does. Each gives a table and a figure."""

from experiments.probes.distributions import repeat, shape
from experiments.probes.probe import Probe
from experiments.probes.sensitivity import determinism, fork

__all__ = ["Probe", "determinism", "fork", "repeat", "shape"]
