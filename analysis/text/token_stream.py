"""Turns a continuation into text token by token: for streaming, for the report, and to find an answer's tokens."""

import bisect
import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

_CONTEXT = 8  # enough of the prompt's last tokens to decide a leading space
_STRIDE = 256
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class TokenStream:
    """Gives the text that each token makes final. No later token can take it back.

    A run of byte tokens, as Llama and Gemma have, is valid or invalid as a whole, and `DecodeStream` fails if text that
    it has given out turns invalid. So such a run is held back until it is over.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer, self._stream = tokenizer, DecodeStream(skip_special_tokens=False)
        self._held = _context(tokenizer, prompt)
        self._prompt_text = tokenizer.decode(self._held, skip_special_tokens=False)
        self.pieces: list[str] = []
        """One for each token so far. Text that several tokens spell together stands at the first of them."""
        self.settled = 0
        """How many of the tokens have given all their text."""

    def step(self, token: int) -> str:
        spelling = self._tokenizer.id_to_token(token)
        if spelling is None or _BYTE_TOKEN.fullmatch(spelling):  # an unknown id has no text, so it ends no run
            self._hold(token)
            return ""
        text = self._release()
        self._hold(token)
        return text + self._release()

    def _hold(self, token: int) -> None:
        self._held.append(token)
        self.pieces.append("")

    def _release(self) -> str:
        held, self._held = self._held, []
        if not held or (text := self._stream.step(self._tokenizer, held)) is None:
            return ""
        # The stream's first text opens with the prompt's, but for a character that the prompt left incomplete.
        text, self._prompt_text = _beyond(self._prompt_text, text), ""
        if self.settled < len(self.pieces):
            self.pieces[self.settled], self.settled = text, len(self.pieces)
        return text


def split_by_token(text: str, tokenizer: Tokenizer, prompt: Sequence[int], tokens: Sequence[int]) -> list[str]:
    """Cut a continuation's stored `text` into one piece for each token. The pieces always add up to it."""
    stream = TokenStream(tokenizer, prompt)
    for token in tokens:
        stream.step(token)
    # The first token that is not settled takes the rest of the text. If there is none, the last one does.
    ends = list(itertools.accumulate(map(len, stream.pieces)))
    last = min(stream.settled, len(tokens) - 1)
    ends[last:] = [len(text)] * len(ends[last:])
    return [text[start:end] for start, end in itertools.pairwise([0, *ends])]


def tokens_before(
    places: Iterable[int], tokenizer: Tokenizer, prompt: Sequence[int], tokens: Sequence[int]
) -> list[int]:
    """For each place among a continuation's characters, how many of its tokens end there or earlier.

    A long text is decoded in strides, and token by token only in those that hold a place.
    """
    ids, places = [*prompt, *tokens], list(places)
    firsts, starts, texts = [len(prompt)], [0], list[str]()  # each stride's first token, first character and text

    def stride(first: int, end: int) -> tuple[Tokenizer, Sequence[int], Sequence[int]]:
        return tokenizer, ids[max(0, first - _STRIDE) : first], ids[first:end]

    while firsts[-1] < len(ids) and starts[-1] <= max(places, default=-1):
        for end in range(firsts[-1] + _STRIDE, firsts[-1] + _STRIDE + 4):  # up to the end of a character
            if not (text := decode_after(*stride(firsts[-1], end))).endswith("\N{REPLACEMENT CHARACTER}"):
                break
        firsts, starts, texts = [*firsts, end], [*starts, starts[-1] + len(text)], [*texts, text]

    @functools.cache
    def ends(number: int) -> list[int]:
        pieces = split_by_token(texts[number], *stride(firsts[number], firsts[number + 1]))
        return list(itertools.accumulate(map(len, pieces)))

    def count(place: int) -> int:
        if (number := bisect.bisect_right(starts, place) - 1) == len(texts):
            return len(tokens)
        return firsts[number] - len(prompt) + bisect.bisect_right(ends(number), place - starts[number])

    return list(map(count, places))


def decode_after(tokenizer: Tokenizer, prompt: Sequence[int], tokens: Sequence[int]) -> str:
    """The text of `tokens` as it reads after the prompt."""
    context = _context(tokenizer, prompt)
    return _beyond(*tokenizer.decode_batch([context, [*context, *tokens]], skip_special_tokens=False))


def _context(tokenizer: Tokenizer, prompt: Sequence[int]) -> list[int]:
    """The end of the prompt. A run of byte tokens is decoded as a whole, so it is not cut."""
    start = len(prompt) - 1
    while start > 0 and _BYTE_TOKEN.fullmatch(tokenizer.id_to_token(prompt[start]) or ""):
        start -= 1
    return list(prompt[max(0, min(start, len(prompt) - _CONTEXT)) :])


def _beyond(prompt_text: str, text: str) -> str:
    return text.removeprefix(os.path.commonprefix([prompt_text, text]))  # noqa: RUF071
