"""The process in which outlines-core turns a pattern or a schema into an automaton over bytes.

A short pattern can need billions of states, and the library has no limit. A process can be ended.
"""

import faulthandler
import json
import signal
import sys
from typing import Any

_END, _OPENING = 256, 257


def automaton_of(pattern: str | None, schema: str | None, most_states: int) -> dict[str, Any]:
    from outlines_core import Index, Vocabulary
    from outlines_core.json_schema import build_regex_from_schema

    source = pattern if schema is None else build_regex_from_schema(schema)
    # Without \z the library stops at the first match, and `a|ab` could never give `ab`. With it, the library refuses a
    # pattern that matches the empty text. So `<<<` goes first, and our automaton starts after that. The library also
    # builds states to search inside a text, billions of them for `x.{1,40}`, until a match has begun: `<` alone is one.
    tokens = {bytes([byte]): [byte] for byte in range(256)} | {b"<<<": [_OPENING]}
    index = Index(rf"<(?:<<(?:{source})\z|)", Vocabulary(_END, tokens))
    edges = index.get_transitions()
    if (states := len(edges) - 3) > most_states:
        raise ValueError(f"it needs {states:,} states, and the limit is {most_states:,}")
    return {
        "start": edges[index.get_initial_state()][_OPENING],
        "finals": list(index.get_final_states()),
        "edges": [[state, byte, to] for state, by_byte in edges.items() for byte, to in by_byte.items() if byte < _END],
    }


if __name__ == "__main__":
    request = json.load(sys.stdin)
    if hasattr(signal, "setitimer"):
        # The signal ends the process. It counts processor time, so a busy machine does not make a pattern too large.
        signal.setitimer(signal.ITIMER_PROF, request.pop("seconds"))
    else:  # Windows
        faulthandler.dump_traceback_later(request.pop("seconds"), exit=True)
    try:
        result = automaton_of(**request)
    except (ValueError, TypeError, ImportError) as error:
        result = {"error": str(error)}
    print(json.dumps(result))
