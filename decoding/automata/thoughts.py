"""Automata that follow whether a text is inside a model's thought."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from decoding.automata.automaton import DEAD, START, Automaton

Tags = Sequence[tuple[str, str]]
"""Pairs of an opening and a closing tag."""
USUAL_TAGS = (("<think>", "</think>"), ("<thinking>", "</thinking>"))
OWN_TAGS = (("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>"), ("◁think▷", "◁/think▷"))
"""These count for a model that has a token for them."""


def between(opening: str, closing: str) -> Automaton:
    """It is in a final state while the text's last `opening` has no `closing` after it.

    Its last states are those in which the text ends with 0, 1, ... bytes of `closing`.
    """
    tags = opening.encode(), closing.encode()

    def step(state: tuple[int, bytes], byte: bytes) -> tuple[int, bytes]:
        side, seen = state[0], state[1] + byte
        return (1 - side, b"") if seen == tags[side] else (side, _begun(seen, [tags[side]]))

    states = [(side, tag[:count]) for side, tag in enumerate(tags) for count in range(len(tag))]
    return _explored(states, step, lambda state: state[0] == 1)


def left_open(tags: Tags) -> Automaton:
    """It accepts a prompt that leaves a thought open. A tag inside a sentence is only an instruction about one."""
    openings, closings = ([tag.encode() for tag in side] for side in zip(*tags, strict=True))

    def step(state: tuple[str, bytes], byte: bytes) -> tuple[str, bytes]:
        """Outside a thought, the state tells whether the tag that has begun starts a line or follows another tag."""
        status, seen = state[0], state[1] + byte
        if status == "open":
            return ("at a start", b"") if seen in closings else (status, _begun(seen, closings))
        if seen in openings:
            return "open" if status == "at a start" else "open if last", b""
        if status == "open if last" and byte.isspace():
            return state
        if begun := _begun(seen, openings):
            return status if begun == seen and status == "at a start" else "inside", begun
        return "at a start" if byte in b"\n>]" else "inside", b""

    return _explored([("at a start", b"")], step, lambda state: state[0].startswith("open"))


def after_a_thought(pattern: Automaton, tags: Tags) -> Automaton:
    """`pattern` with further states after its own. From the first of those, any text and a closing tag lead to it."""
    closings, own = [closing.encode() for _, closing in tags], len(pattern.following)
    states = list(dict.fromkeys(tag[:count] for tag in closings for count in range(len(tag))))
    following = np.full((len(states), 256), DEAD, np.int32)
    for number, state in enumerate(states):
        for byte in range(256):
            seen = state + bytes([byte])
            following[number, byte] = START if seen in closings else own + states.index(_begun(seen, closings))
    return Automaton(np.vstack([pattern.following, following]), np.append(pattern.is_final, [False] * len(states)))


def _begun(text: bytes, tags: Sequence[bytes]) -> bytes:
    """The longest end of `text` that one of the tags starts with."""
    return next(text[cut:] for cut in range(len(text) + 1) if any(tag.startswith(text[cut:]) for tag in tags))


def _explored(
    first: Sequence[Hashable], step: Callable[[Any, bytes], Any], accepts: Callable[[Any], bool]
) -> Automaton:
    """The states `first`, in that order, and all that they lead to."""
    states, numbers, rows = list(first), {state: n for n, state in enumerate(first, START)}, [[DEAD] * 256]
    for state in states:
        targets = [step(state, bytes([byte])) for byte in range(256)]
        for target in dict.fromkeys(target for target in targets if target not in numbers):
            numbers[target] = START + len(states)
            states.append(target)
        rows.append([numbers[target] for target in targets])
    return Automaton(np.array(rows, np.int32), np.array([False, *map(accepts, states)]))
