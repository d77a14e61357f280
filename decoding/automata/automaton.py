"""A deterministic automaton over bytes, and its walk through a whole vocabulary at once."""

import dataclasses
import functools
import json
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoding.errors import StrategyError

MOST_STATES = 10_000
MOST_CHARACTERS = 100_000
DEAD, START = 0, 1
_SECONDS = 8
_NOT_SUPPORTED = "it is not a regular expression, or has a look-around or a back-reference, which are not supported"
_CAUSES = {
    "error building NFA": _NOT_SUPPORTED,
    "word boundar": "word boundaries are not supported",
    "vocabulary provided is incompatible": "some of its beginnings cannot be completed",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Automaton:
    following: NDArray[np.int32]
    """[states, 256]. It leads to `DEAD` as soon as no match is possible any more."""
    is_final: NDArray[np.bool_]

    def matches(self, text: str) -> bool:
        return bool(
            self.is_final[functools.reduce(lambda state, byte: self.following[state, byte], text.encode(), START)]
        )


class Spellings:
    """The bytes of every token. One without any can never be drawn."""

    def __init__(self, tokens: Sequence[bytes]) -> None:
        self.lengths = np.array(list(map(len, tokens)), np.int32)
        self.starts = (np.cumsum(self.lengths) - self.lengths).astype(np.int32)
        self.joined = np.frombuffer(b"".join(tokens) + b"\0", np.uint8)
        self._first = np.where(self.lengths > 0, self.joined[self.starts].astype(int), 256)

    def states_after(self, automaton: Automaton, state: int) -> NDArray[np.int32]:
        """Where each token leads from `state`."""
        states = np.append(automaton.following[state], DEAD).astype(np.int32)[self._first]
        walking, depth = np.flatnonzero((states != DEAD) & (self.lengths > 1)), 1
        while walking.size:
            states[walking] = automaton.following[states[walking], self.joined[self.starts[walking] + depth]]
            depth += 1
            walking = walking[(states[walking] != DEAD) & (self.lengths[walking] > depth)]
        return states


@functools.lru_cache(maxsize=64)
def compiled(pattern: str | None = None, schema: str | None = None) -> Automaton:
    """The automaton of the texts that match a regular expression whole, or else a JSON schema."""
    if len(pattern or schema or "") > MOST_CHARACTERS:
        raise StrategyError(f"it may have at most {MOST_CHARACTERS:,} characters")
    if pattern is not None:
        pattern = _without_anchor(pattern)
    request = json.dumps({"pattern": pattern, "schema": schema, "most_states": MOST_STATES, "seconds": _SECONDS})
    command = [sys.executable, "-P", str(Path(__file__).with_name("compiler.py"))]
    process = subprocess.run(command, input=request, capture_output=True, text=True)
    if process.stderr.startswith("Timeout") or (hasattr(signal, "SIGPROF") and process.returncode == -signal.SIGPROF):
        raise StrategyError(
            f"its automaton was not built within {_SECONDS} seconds. The limit is {MOST_STATES:,} states"
        )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2][:200] or "it may have run out of memory"
        raise StrategyError(f"the process that builds its automaton ended with status {process.returncode}: {cause}")
    result = json.loads(process.stdout)
    if error := result.get("error"):
        raise StrategyError(next((cause for sign, cause in _CAUSES.items() if sign in error), error[:200]))
    return _trimmed(**result)


def _without_anchor(pattern: str) -> str:
    """The compiler puts the pattern in brackets, after other text. Neither may change its meaning."""
    pattern = re.sub(r"^(\(\?[a-z]+\))?(\^|\\A)", r"\1", pattern)
    marks = re.sub(r"\\[^A]|\[\^?\]?(?:\\.|[^\]\\])*+\]|(\\A|[()^])|.", r"\1", pattern, flags=re.DOTALL)
    if marks.strip("()"):
        raise StrategyError("^ may stand only at its start, since the whole text must match anyway")
    if (np.cumsum([1 if mark == "(" else -1 for mark in marks]) < 0).any():
        raise StrategyError("it closes a bracket that it did not open")
    return pattern


def _trimmed(start: int, finals: list[int], edges: Any) -> Automaton:
    """Number the states from which a match can be reached."""
    sources: dict[int, set[int]] = {}
    for state, _, to in edges:
        sources.setdefault(to, set()).add(state)
    alive, waiting = set(finals), list(finals)
    while waiting:
        waiting += (found := sources.get(waiting.pop(), set()) - alive)
        alive |= found
    if start not in alive:
        raise StrategyError("no text matches it")
    numbers = {state: number for number, state in enumerate([start, *sorted(alive - {start})], START)}
    following = np.zeros((1 + len(numbers), 256), np.int32)
    for state, byte, to in edges:
        if to in alive:
            following[numbers[state], byte] = numbers[to]
    return Automaton(following, np.isin(np.arange(len(following)), [numbers[state] for state in finals]))
