"""Stop strings. They are found in the decoded text, so it does not matter how tokens divide them."""

import bisect
from collections.abc import Sequence

from lm.files.tokenizer import CONTEXT, Ids, Tokenizer


class Stops:
    def __init__(self, strings: Sequence[str], tokenizer: Tokenizer) -> None:
        self._strings, self._tokenizer = strings, tokenizer

    def __bool__(self) -> bool:
        return bool(self._strings)

    def __call__(self, prompt: Ids, tokens: Ids, seen: int = 0) -> int | None:
        """How many tokens it takes to complete the first stop string, if the continuation holds one.

        The first `seen` tokens are known to hold none, so only enough of them are decoded to hold the start of one.
        """
        start = self._tokenizer.start_of_last(max(map(len, self._strings)), tokens[:seen])
        before = [*prompt[-CONTEXT:], *tokens[max(0, start - CONTEXT) : start]]

        def holds_one(count: int) -> bool:
            text = self._tokenizer.decode(tokens[start:count], after=before)
            return any(string in text for string in self._strings)

        if not holds_one(len(tokens)):
            return None
        return bisect.bisect_left(range(len(tokens)), True, lo=seen, key=holds_one)

    def cut(self, text: str) -> str:
        """The text before the first stop string."""
        return text[: min((text.index(string) for string in self._strings if string in text), default=None)]

    def certain(self, text: str) -> str:
        """`text` less any end of it that may yet turn out to start a stop string."""
        text = self.cut(text)
        begun = (n for string in self._strings for n in range(1, len(string)) if text.endswith(string[:n]))
        return text[: len(text) - max(begun, default=0)]
