"""Stop strings. They are found in the decoded text, so it does not matter how tokens divide them.

They do not apply inside a thought that opens the reply, nor in the white space after it, unless they hold its closing
tag. Nor does one that ends within the text that `min_tokens` asks for, whose tokens are `passed`.
"""

import bisect
import functools
from collections.abc import Sequence

import numpy as np

from analysis.answers.spans import THOUGHT_CLOSES, THOUGHT_OPENS, leaves_a_thought_open
from lm.files.tokenizer import CONTEXT, Ids, Tokenizer

_OPENING_TOKENS = 32  # enough for some white space and a tag, at a token for each character


class Stops:
    def __init__(self, strings: Sequence[str], tokenizer: Tokenizer) -> None:
        self._strings, self._tokenizer = strings, tokenizer
        self._piece = functools.cache(lambda token: tokenizer.decode([token]))
        self._opens_a_thought = functools.lru_cache(4096)(lambda ids: leaves_a_thought_open(tokenizer.decode(ids)))

    def __bool__(self) -> bool:
        return bool(self._strings)

    def __call__(self, prompt: Ids, tokens: Ids, seen: int = 0, fewest: int = 0) -> int | None:
        """How many tokens it takes to complete the first stop string, if the continuation holds one.

        The first `seen` tokens are known to hold none, so only enough of them are decoded to hold the start of one.
        """
        if len(tokens) <= fewest:
            return None
        decode, seen = self._tokenizer.decode, max(seen, fewest)
        start = self._tokenizer.start_of_last(max(map(len, self._strings)), tokens[:seen])
        before = [*self._tokenizer.context(prompt), *tokens[max(0, start - CONTEXT) : start]]

        def holds_one(count: int) -> bool:
            text = decode(tokens[start:count], after=before)
            return any(string in text for string in self._strings)

        def one_applies(count: int) -> bool:
            return self._first(prompt, decode(tokens[:count], after=prompt), tokens[:fewest]) is not None

        if not holds_one(len(tokens)):
            return None
        if fewest:
            count = bisect.bisect_left(range(len(tokens) + 1), True, lo=seen, key=one_applies)
            return count if count <= len(tokens) else None
        has_thought = self._thought_start(prompt, decode(tokens[:_OPENING_TOKENS], after=prompt)) is not None
        # Joining the tokens' own texts is several times as fast as decoding a long thought again and again.
        if has_thought and not one_applies(len(tokens) if self._may_close(tokens) else _OPENING_TOKENS):
            return None
        return bisect.bisect_left(range(len(tokens)), True, lo=seen, key=one_applies if has_thought else holds_one)

    def cut(self, prompt: Ids, text: str, passed: Ids = ()) -> str:
        """The text before the first stop string."""
        return text[: self._first(prompt, text, passed)] if self._strings else text

    def certain(self, prompt: Ids, text: str, passed: Ids = ()) -> str:
        """`text` less any end of it that may yet turn out to start a stop string."""
        text = self.cut(prompt, text, passed)
        begun = (n for string in self._strings for n in range(1, len(string)) if text.endswith(string[:n]))
        return text[: len(text) - max(begun, default=0)]

    def _first(self, prompt: Ids, text: str, passed: Ids) -> int | None:
        """Where the first stop string that applies starts."""
        if (start := self._thought_start(prompt, text)) is None:
            start = end = 0
        else:
            closing = THOUGHT_CLOSES.search(text, start)
            end = len(text) - len(text[closing.end() :].lstrip()) if closing else len(text)
        places, length = [], len(self._tokenizer.decode(passed, after=prompt)) if len(passed) else 0
        for string in self._strings:
            first = max(0, length - len(string) + 1)
            after = first if THOUGHT_CLOSES.search(string) else max(first, end)
            places += [text.find(string, first, start), text.find(string, after)]
        return min((place for place in places if place >= 0), default=None)

    def _thought_start(self, prompt: Ids, text: str) -> int | None:
        if self._opens_a_thought(tuple(np.asarray(prompt).tolist())):
            return 0
        opening = THOUGHT_OPENS.match(text, len(text) - len(text.lstrip()))
        return opening.end() if opening else None

    def _may_close(self, tokens: Ids) -> bool:
        return bool(THOUGHT_CLOSES.search("".join(map(self._piece, np.asarray(tokens).tolist()))))
