"""Rules that follow the text as it grows: a pattern, a schema, a grammar, and the budget of a thought."""

import copy
import functools
import itertools
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from decoding.errors import StrategyError
from decoding.grammars import thoughts
from decoding.grammars.language import Language, of_lark, of_pattern
from decoding.grammars.masks import Masks
from decoding.grammars.schemas import of_schema
from decoding.rules import contrast, shaping, truncation
from decoding.strategies.component import Range, Shared
from decoding.strategies.rule import Context, Draw, Logits, Rule, TokenFollower, keep
from decoding.strategies.vocabulary import Vocabulary

_LONGEST_TAG = 64
_IDS_IN_A_PIECE = 16_384
"""JAX leaves the copy of a callback's argument of 100 kB to a CPU's threads, which may all be waiting in callbacks."""


class _Constraint(TokenFollower):
    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            vars(self)["language"] = self._read()
        except StrategyError as error:
            raise StrategyError(f"{self.label[:200]} cannot be used: {error}") from None

    @property
    def language(self) -> Language:
        return cast(Language, vars(self)["language"])

    def _read(self) -> Language:
        raise NotImplementedError

    @property
    def waits_for_thoughts(self) -> bool:
        """It starts after a thought that the prompt opened, unless it says itself how that ends."""
        written = self.language.source.replace("\\", "")
        return not any(closing in written for _, closing in (*thoughts.USUAL_TAGS, *thoughts.OWN_TAGS))

    def objection(self, earlier: Rule) -> str | None:
        if isinstance(earlier, _Constraint | ThinkingBudget):
            return "a text can follow only one of them"
        if _truncates(earlier):
            return f"that could leave no token that fits. Write {self.name} first"
        return None

    def bind(self, vocabulary: Vocabulary) -> Rule:
        return _Masked(self.name, _masks(vocabulary, self.language, self.waits_for_thoughts))


class Regex(_Constraint):
    """Keep the tokens after which the text can still match `pattern`, and allow the end only at a whole match."""

    pattern: str

    def _read(self) -> Language:
        return of_pattern(self.pattern)


class FromFile(_Constraint):
    file: str

    @property
    def content(self) -> str:
        """As far as it decides the text."""
        return self.language.source

    def called(self, name: str) -> Self:
        """The same under another name in labels."""
        renamed = copy.copy(self)
        vars(renamed)["file"] = name
        return renamed

    def _read(self) -> Language:
        try:
            return self._language_of(Path(self.file))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise StrategyError(getattr(error, "strerror", None) or str(error)) from None

    def _language_of(self, file: Path) -> Language:
        raise NotImplementedError


class JsonSchema(FromFile):
    """Keep the tokens after which the text can still be JSON that is valid under the schema in `file`."""

    def _language_of(self, file: Path) -> Language:
        return of_schema(file.read_bytes())


class Grammar(FromFile):
    """Keep the tokens after which the text can still follow the Lark grammar in `file`."""

    def _language_of(self, file: Path) -> Language:
        return of_lark(file.read_text(encoding="utf-8-sig").rstrip())


class ThinkingBudget(TokenFollower):
    """Close the model's thought with `closing` once it has generated so many `tokens` after `opening`."""

    tokens: Annotated[int, Range(0)]
    opening: str = "<think>"
    closing: str = "</think>"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(0 < len(tag) <= _LONGEST_TAG for tag in (self.opening, self.closing)):
            raise StrategyError(f"{self.name}: opening and closing must have 1 to {_LONGEST_TAG} characters")

    def objection(self, earlier: Rule) -> str | None:
        return "a text can follow only one of them" if isinstance(earlier, _Constraint | ThinkingBudget) else None

    def bind(self, vocabulary: Vocabulary) -> Rule:
        return _Closer(self.tokens, _thought_tables(vocabulary, self.opening, self.closing))


def matches(rules: tuple[Rule, ...], text: str, thought: int | None = 0) -> bool | None:
    """Whether `text` is a whole match of the chain's pattern, schema or grammar. None if it has none.

    `thought` is the length of a thought that the text starts with, or None if that never ends.
    """
    for rule in (rule for rule in rules if isinstance(rule, _Constraint)):
        if not rule.waits_for_thoughts:
            return rule.language.matches(text)
        return thought is not None and rule.language.matches(text[thought:])
    return None


class _Masked(TokenFollower):
    """The host works out each mask from the row's tokens, so the rule needs no state."""

    kind: str
    masks: Masks

    def __post_init__(self) -> None:
        """No user gives its fields."""

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        if not context.eos_ids.size:
            raise StrategyError(f"{self.kind} needs a model with an end-of-sequence id")
        shape = jax.ShapeDtypeStruct((self.masks.width,), jnp.uint8)
        pieces = jnp.split(context.tokens, list(range(_IDS_IN_A_PIECE, context.tokens.size, _IDS_IN_A_PIECE)))
        row = pieces, context.prompt_length, context.step
        fits = (
            jnp.unpackbits(jax.pure_callback(self.masks, shape, *row, vmap_method="broadcast_all"), bitorder="little")
            > 0
        )
        return keep(logits, fits[: logits.size].at[context.eos_ids].set(fits[logits.size]))


class _ThoughtTables(NamedTuple):
    following: Int[Array, "states vocab"]
    is_open: Bool[Array, "states"]
    closing: Int[Array, "states"]
    """The token that goes on with the closing tag."""


class _Closer(TokenFollower):
    """Its state is one of `thoughts.states_by_token`, and the tokens that were thought."""

    budget: int
    tables: Shared

    def start(self, context: Context) -> Any:
        def read(position: Array, state: Array) -> Array:
            return self.tables.arrays.following[state, context.tokens[position]]

        return lax.fori_loop(0, context.prompt_length, read, jnp.int32(0)), jnp.int32(0)

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        place, thought = state
        only = jnp.full_like(logits, -jnp.inf).at[self.tables.arrays.closing[place]].set(0)
        return jnp.where(self.tables.arrays.is_open[place] & (thought >= self.budget), only, logits)

    def update(self, state: Any, draw: Draw, context: Context) -> Any:
        (place, thought), tables = state, self.tables.arrays
        return tables.following[place, draw.token], thought + tables.is_open[place]


_masks = functools.lru_cache(maxsize=32)(Masks)


@functools.lru_cache(maxsize=4)
def _thought_tables(vocabulary: Vocabulary, opening: str, closing: str) -> Shared:
    following, tag = thoughts.states_by_token(vocabulary, opening, closing), closing.encode()
    first = len(following) - len(tag)
    # Alone, SentencePiece would put a space before the tag.
    line, ids = (vocabulary.tokenizer.encode(text) for text in ("\n", f"\n{closing}"))
    ids = ids[len(line) :] if ids[: len(line)] == line else vocabulary.tokenizer.encode(closing)
    pieces = [vocabulary.texts[token] for token in ids if token < vocabulary.size]
    if len(pieces) < len(ids) or not "".join(pieces).endswith(closing):
        raise StrategyError(f"thinking_budget: the model cannot write {closing!r}")
    ids = list(itertools.dropwhile(lambda token: following[first, token] == first, ids))

    # A tag that the model has begun is completed. One that has a token of its own is not spelled out after a mere `<`.
    by_text = {text.encode(): token for token, text in reversed(list(enumerate(vocabulary.texts)))}
    next_token = np.full(len(following), ids[0], np.int32)
    for count in range(1 + (len(ids) == 1), len(tag)):
        rests = (tag[count:end] for end in range(len(tag), count, -1))
        next_token[first + count] = next((by_text[rest] for rest in rests if rest in by_text), ids[0])
    state = first
    for token in ids:
        next_token[state], state = token, following[state, token]
    with jax.ensure_compile_time_eval():  # they are kept, and may be first asked for during a trace
        return Shared(
            _ThoughtTables._make(map(jnp.asarray, [following, np.arange(len(following)) >= first, next_token]))
        )


def _truncates(rule: Rule) -> bool:
    return truncation.is_truncation(rule) or isinstance(rule, contrast.Dola) or rule == shaping.Temperature(0)
