"""Loads users' own rules from Python files. This is the only place where a config makes code run."""

import functools
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import xxhash

from decoding import Rule
from decoding.catalogue import BUILTIN, pieces_of
from decoding.piece import Piece
from experiments.errors import ExperimentError


class Plugins(NamedTuple):
    rules: dict[str, type[Piece]]
    fingerprints: dict[str, str]
    """Of the source of each rule's file, by the rule's name."""


def load_plugins(paths: Iterable[str | Path]) -> Plugins:
    """Every `Rule` that the files define, but for those whose names start with an underscore."""
    plugins = Plugins({}, {})
    for path in dict.fromkeys(Path(path).resolve() for path in paths):
        try:
            source = path.read_bytes().replace(b"\r\n", b"\n")
        except OSError as error:
            raise ExperimentError(f"cannot read the plug-in {path}: {error.strerror}") from None
        if not (rules := {n: r for n, r in pieces_of(_execute(path, source)).items() if issubclass(r, Rule)}):
            raise ExperimentError(f"the plug-in {path} defines no subclass of decoding.Rule")
        for name in sorted(rules.keys() & {*BUILTIN, *plugins.rules, "sample", "human"}):
            raise ExperimentError(f"the plug-in {path} defines {name!r}, and that name is taken. Rename its class")
        plugins.rules.update(rules)
        plugins.fingerprints.update(dict.fromkeys(rules, xxhash.xxh3_128_hexdigest(source)))
    return plugins


@functools.cache
def _execute(path: Path, source: bytes) -> types.ModuleType:
    """Run the very bytes that are fingerprinted: no bytecode cache, and no clash with an importable name."""
    module = types.ModuleType(f"decodelab_plugin_{xxhash.xxh3_64_hexdigest(bytes(path) + source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
        for piece in pieces_of(module).values():
            piece.annotations()
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ExperimentError(f"the plug-in {place} failed with {type(error).__name__}: {error}") from error
    return module
