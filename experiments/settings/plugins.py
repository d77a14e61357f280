"""Loads users' own rules and metrics from Python files. This is the only place where a config makes code run."""

import functools
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from analysis.keys import KEY
from decoding import Rule
from decoding.catalogue import BUILTIN, classes_of
from decoding.strategies.component import Component
from experiments.errors import ExperimentError

if TYPE_CHECKING:
    from analysis.metrics.base.metric import Metric

# A metric becomes a column beside these.
_OTHER_COLUMNS = {*KEY, "prompt_id", "sample", "given_answer", "n", "on_frontier"}


class Plugins(NamedTuple):
    rules: dict[str, type[Component]]
    metrics: dict[str, "Metric"]
    fingerprints: dict[str, str]
    """Of the source of each one's file, by its name."""


def load_plugins(paths: Iterable[str | Path]) -> Plugins:
    """Every rule and metric that the files define, but for those whose names start with an underscore."""
    plugins = Plugins({}, {}, {})
    for path in dict.fromkeys(Path(path).resolve() for path in paths):
        from analysis.metrics.catalogue import METRICS  # it brings pandas, which streaming does without

        try:
            source = path.read_bytes().replace(b"\r\n", b"\n")
        except OSError as error:
            raise ExperimentError(f"cannot read the plug-in {path}: {error.strerror}") from None
        rules, metrics = _execute(path, source)
        if not (rules or metrics):
            raise ExperimentError(
                f"the plug-in {path} defines no subclass of decoding.Rule, analysis.TextMetric or analysis.CorpusMetric"
            )
        taken = (rules.keys() & {*BUILTIN, "sample", "human"}) | (metrics.keys() & {*METRICS, *_OTHER_COLUMNS})
        taken |= {*rules, *metrics} & plugins.fingerprints.keys()
        if taken:
            faults = (f"defines {name!r}, and that name is taken" for name in sorted(taken))
            raise ExperimentError(f"the plug-in {path} {'; it '.join(faults)}. Rename the class")
        plugins.rules.update(rules)
        plugins.metrics.update(metrics)
        plugins.fingerprints.update(dict.fromkeys([*rules, *metrics], xxhash.xxh3_128_hexdigest(source)))
    return plugins


@functools.cache
def _execute(path: Path, source: bytes) -> tuple[dict[str, type[Component]], dict[str, "Metric"]]:
    """Run the very bytes that are fingerprinted: no bytecode cache, and no clash with an importable name."""
    from analysis.measuring.custom import CustomMetric

    module = types.ModuleType(f"decodelab_plugin_{xxhash.xxh3_64_hexdigest(bytes(path) + source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
        rules = classes_of(module, Rule)
        for rule in rules.values():
            rule.annotations()
        return rules, {name: metric().describe() for name, metric in classes_of(module, CustomMetric).items()}
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ExperimentError(f"the plug-in {place} failed with {type(error).__name__}: {error}") from error
