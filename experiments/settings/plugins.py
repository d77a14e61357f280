"""Loads users' own rules, searches, metrics and graders."""

import importlib.util
import linecache
import sys
import traceback
import types
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import xxhash

from analysis.keys import KEY
from decoding import Rule, Search, Utility
from decoding.catalogue import BUILTIN, classes_of
from decoding.search.utilities import UTILITIES
from decoding.strategies.component import Component
from experiments.code_fingerprint import bytecode_fingerprint, fingerprint, users_file, words_in
from experiments.errors import ExperimentError

if TYPE_CHECKING:
    from analysis.answers.grader import Grader
    from analysis.metrics.base.custom import CustomMetric

# A metric becomes a column beside these.
_OTHER_COLUMNS = {*KEY, "prompt_id", "sample", "given_answer", "n", "on_frontier"}


PluginSource = str | Path | type
"""A plug-in's file, or a class that is already defined, as in a notebook."""


class Plugins(NamedTuple):
    rules: dict[str, type[Component]]
    """The searches and the utilities too."""
    metrics: dict[str, type["CustomMetric"]]
    graders: dict[str, "Grader"]
    fingerprints: dict[str, str | None]
    """For each one's name, that of its file. A class that came without a file has none."""

    def replacements(self) -> list[str]:
        """A sentence for each name that is a built-in one too. The plug-in's wins."""
        names = [
            name for name, rule in self.rules.items() if name in (UTILITIES if issubclass(rule, Utility) else BUILTIN)
        ]
        if self.metrics:
            from analysis.metrics.catalogue import BUILT_IN as METRICS  # it brings pandas, which streaming does without

            names += [name for name in self.metrics if name in METRICS]
        if self.graders:
            from analysis.answers.grading import BUILT_IN

            names += [name for name in self.graders if name in BUILT_IN]
        return [f"{name} is a plug-in's here, and not the built-in one." for name in names]

    def rule_versions(self) -> dict[str, dict[str, Any]]:
        """What identifies each rule's code as it is now. A notebook may have changed a variable that a rule reads."""
        versions: dict[str, dict[str, Any]] = {}
        for name, rule in self.rules.items():
            file, seen = self.fingerprints[name], _LAST_SEEN.get(rule)
            _LAST_SEEN[rule] = code = seen if file and seen else fingerprint(rule)
            if seen not in (None, code):
                jax.clear_caches()  # the compiled programs hold the old value
            versions[name] = {"source": code, "file": file}
            if issubclass(rule, Search):  # it may name rules in strings
                versions[name]["names"] = sorted(words_in(rule) & self.rules.keys() - {name})
            if not file:
                versions[name] |= {"code": bytecode_fingerprint(rule), "python": "{}.{}".format(*sys.version_info)}
        return versions

    def version_of(self, cls: type) -> str:
        """Likewise for one of its metrics or graders. That of a file is taken before it first runs."""
        if not (self.fingerprints.get(cls.name) and cls in _LAST_SEEN):  # type: ignore[attr-defined]
            _LAST_SEEN[cls] = fingerprint(cls)
        return _LAST_SEEN[cls]


_LAST_SEEN: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_EXECUTED: dict[tuple[Path, bytes], Plugins] = {}
_IMPORTED: dict[str, bytes] = {}
"""The user's modules that plug-ins have imported, each with a digest of its file."""
_MODULE_PREFIX = "decodelab_plugin_"


def load_plugins(sources: Iterable[PluginSource]) -> Plugins:
    """The given classes, and every rule, metric and grader that the files define but for the private ones."""
    plugins = Plugins({}, {}, {}, {})
    for source in dict.fromkeys(entry if isinstance(entry, type) else Path(entry).resolve() for entry in sources):
        found = _of_class(source) if isinstance(source, type) else _of_file(source)
        if not found.fingerprints:
            bases = "decoding.Rule, Search or Utility, or of analysis.TextMetric, CorpusMetric or Grader"
            raise ExperimentError(f"the plug-in {source} defines no subclass of {bases}")
        taken = found.rules.keys() & {"sample", "human"}
        taken |= found.metrics.keys() & _OTHER_COLUMNS
        taken |= found.fingerprints.keys() & plugins.fingerprints.keys()
        if taken:
            faults = (f"defines {name!r}, and that name is taken" for name in sorted(taken))
            raise ExperimentError(f"the plug-in {source} {'; it '.join(faults)}. Rename the class")
        for of_all, own in zip(plugins, found, strict=True):
            of_all.update(own)  # type: ignore[attr-defined]
    return plugins


def _of_class(cls: type) -> Plugins:
    from analysis.answers.grader import Grader
    from analysis.metrics.base.custom import CustomMetric

    if issubclass(cls, Rule | Search | Utility):
        return Plugins({cls.name: cls}, {}, {}, {cls.name: None})
    if issubclass(cls, CustomMetric):
        return Plugins({}, {cls.name: cls}, {}, {cls.name: None})
    if issubclass(cls, Grader):
        return Plugins({}, {}, {cls.name: cls()}, {cls.name: None})
    return Plugins({}, {}, {}, {})


def _of_file(path: Path) -> Plugins:
    try:
        source = path.read_bytes().replace(b"\r\n", b"\n")
    except OSError as error:
        raise ExperimentError(f"cannot read the plug-in {path}: {error.strerror}") from None
    if any(_stamp(name) != stamp for name, stamp in _IMPORTED.items()):  # Python would go on with the old code
        for name in _IMPORTED:
            sys.modules.pop(name, None)
        _IMPORTED.clear()
        _EXECUTED.clear()
    if (path, source) not in _EXECUTED:
        before = set(sys.modules)
        _EXECUTED[path, source] = _execute(path, source)
        added = (name for name in set(sys.modules) - before if not name.startswith(_MODULE_PREFIX))
        _IMPORTED.update({name: stamp for name in added if (stamp := _stamp(name))})
    return _EXECUTED[path, source]


def _stamp(module: str) -> bytes | None:
    file = users_file(module)
    return xxhash.xxh3_64_digest(file.read_bytes()) if file and file.is_file() else None


def _execute(path: Path, source: bytes) -> Plugins:
    """Run the very bytes that are fingerprinted: no bytecode cache, and no clash with an importable name."""
    from analysis.answers.grader import Grader
    from analysis.metrics.base.custom import CustomMetric

    module = types.ModuleType(f"{_MODULE_PREFIX}{xxhash.xxh3_64_hexdigest(bytes(path) + source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        linecache.cache[str(path)] = len(source), None, importlib.util.decode_source(source).splitlines(True), str(path)
        exec(compile(source, path, "exec"), vars(module))
        rules = classes_of(module, Rule | Search | Utility)
        for rule in rules.values():
            rule.annotations()
            _LAST_SEEN[rule] = fingerprint(rule)  # before the rule has run, and perhaps filled a cache of its own
        metrics = classes_of(module, CustomMetric)
        graders = {name: grader() for name, grader in classes_of(module, Grader).items()}
        return Plugins(
            rules, metrics, graders, dict.fromkeys([*rules, *metrics, *graders], xxhash.xxh3_128_hexdigest(source))
        )
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ExperimentError(f"the plug-in {place} failed with {type(error).__name__}: {error}") from error
