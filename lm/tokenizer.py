"""Text to token ids and back, with nothing added, cut or cleaned up unasked."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers
import xxhash

from lm.errors import ModelError

# Enough of the preceding tokens to decide a leading space.
_CONTEXT = 8
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class Tokenizer:
    """A checkpoint's `tokenizer.json`."""

    def __init__(self, path: Path) -> None:
        try:
            self._backend = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing more specific
            raise ModelError(f"{path} is not a readable tokenizer: {error}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        probe = self._backend.encode("a")
        self.start_ids: list[int] = probe.ids[: probe.special_tokens_mask.index(0)]
        """What the tokenizer puts before every text: nothing for GPT-2, a start token for Llama."""

    @property
    def size(self) -> int:
        """One more than the highest id."""
        return max(self._backend.get_vocab().values()) + 1

    @property
    def fingerprint(self) -> str:
        """A digest of the vocabulary, the merges and the text processing."""
        description = json.dumps(json.loads(self._backend.to_str()), sort_keys=True)
        return xxhash.xxh3_128_hexdigest(description.encode())

    def same_tokens(self, other: "Tokenizer") -> bool:
        """Whether each id means the same to both."""
        return self._backend.get_vocab() == other._backend.get_vocab()

    def encode(self, text: str) -> list[int]:
        """The ids of `text` alone, without `start_ids`."""
        return self._backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text of `ids`, as it reads when it follows the tokens `after`.

        Some decoders drop the space that starts a text, so a continuation cannot be decoded alone. A character
        whose bytes straddle the two lists goes to `ids`.
        """
        context = list(after[-_CONTEXT:])
        before, whole = (self._backend.decode(x, skip_special_tokens=False) for x in (context, [*context, *ids]))
        shared = next((i for i, (a, b) in enumerate(zip(before, whole, strict=False)) if a != b), len(before))
        return whole[shared:]

    def decode_certain(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """As much of `decode` as no further token can change.

        That leaves out half a character, and any final run of byte tokens, which is valid or invalid as a whole.
        """
        count = len(ids)
        while count and _BYTE_TOKEN.fullmatch(self._backend.id_to_token(ids[count - 1]) or ""):
            count -= 1
        return self.decode(ids[:count], after).rstrip("\N{REPLACEMENT CHARACTER}")
