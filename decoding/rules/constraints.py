"""Rules that follow the text through an automaton: a pattern, a schema, and the budget of a thought."""

import copy
import functools
import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt8

from decoding.automata import automaton
from decoding.automata.automaton import DEAD, START, Automaton, Spellings
from decoding.automata.schemas import enforceable
from decoding.errors import StrategyError
from decoding.rules import contrast, shaping, truncation
from decoding.strategies.component import Range, Shared
from decoding.strategies.rule import Context, Draw, Logits, Rule, TokenFollower, keep
from decoding.strategies.vocabulary import Vocabulary

_LONGEST_TAG = 64


class _Constraint(TokenFollower):
    @property
    def automaton(self) -> Automaton:
        raise NotImplementedError

    def objection(self, earlier: Rule) -> str | None:
        if isinstance(earlier, _Constraint | ThinkingBudget):
            return "a text can follow only one of them"
        if _truncates(earlier):
            return f"that could leave no token that fits. Write {self.name} first"
        return None

    def bind(self, vocabulary: Vocabulary) -> Rule:
        return _Masks(_tables(vocabulary, self.automaton))


class Regex(_Constraint):
    """Keep the tokens after which the text can still match `pattern`, and allow the end only at a whole match."""

    pattern: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _build(self)

    @property
    def automaton(self) -> Automaton:
        return automaton.compiled(self.pattern)


class JsonSchema(_Constraint):
    """Keep the tokens after which the text can still be JSON that is valid under the schema in `file`."""

    file: str

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            vars(self)["schema"] = enforceable(json.loads(Path(self.file).read_bytes(), parse_constant=int))
        except (OSError, ValueError, RecursionError) as error:
            raise StrategyError(f"{self.name}: {self.file}: {getattr(error, 'strerror', None) or error}") from None
        _build(self)

    @property
    def content(self) -> str:
        """The schema as it was read, and as far as it decides the text."""
        return str(vars(self)["schema"])

    @property
    def automaton(self) -> Automaton:
        return automaton.compiled(schema=self.content)

    def called(self, name: str) -> "JsonSchema":
        """The same schema under another name in labels."""
        renamed = copy.copy(self)
        vars(renamed)["file"] = name
        return renamed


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


def matches(rules: tuple[Rule, ...], text: str) -> bool | None:
    """Whether `text` is a whole match of the chain's pattern or schema. None if it has neither."""
    return next((rule.automaton.matches(text) for rule in rules if isinstance(rule, _Constraint)), None)


class _Tables(NamedTuple):
    following: Int[Array, "states 256"]
    is_final: Bool[Array, "states"]
    mask_of: Int[Array, "states"]
    masks: UInt8[Array, "masks vocab/8"]
    """A bit for each token. Most states share theirs with others."""
    joined: UInt8[Array, "bytes"]
    starts: Int[Array, "vocab"]
    lengths: Int[Array, "vocab"]


class _Masks(TokenFollower):
    """Its state is the automaton's. A table of where each token leads would be 32 times as large as the masks."""

    tables: Shared

    def start(self, context: Context) -> Array:
        if not context.eos_ids.size:
            raise StrategyError("a pattern or a schema needs a model with an end-of-sequence id")
        return jnp.int32(START)

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        tables = self.tables.arrays
        fits = jnp.unpackbits(tables.masks[tables.mask_of[state]], count=logits.size) > 0
        return keep(logits, fits.at[context.eos_ids].set(tables.is_final[state]))

    def update(self, state: Any, draw: Draw, context: Context) -> Array:
        tables = self.tables.arrays
        first, length = tables.starts[draw.token], tables.lengths[draw.token]
        return lax.fori_loop(first, first + length, lambda at, state: tables.following[state, tables.joined[at]], state)


class _ThoughtTables(NamedTuple):
    following: Int[Array, "states vocab"]
    is_open: Bool[Array, "states"]
    closing: Int[Array, "tokens"]


class _Closer(TokenFollower):
    """Its state is the automaton's, the tokens that were thought, and how many of the closing ones were forced."""

    budget: int
    tables: Shared

    def start(self, context: Context) -> Any:
        def read(position: Array, state: Array) -> Array:
            return self.tables.arrays.following[state, context.tokens[position]]

        return lax.fori_loop(0, context.prompt_length, read, jnp.int32(START)), jnp.int32(0), jnp.int32(0)

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        place, thought, forced = state
        only = jnp.full_like(logits, -jnp.inf).at[self.tables.arrays.closing[forced]].set(0)
        return jnp.where(self.tables.arrays.is_open[place] & (thought >= self.budget), only, logits)

    def update(self, state: Any, draw: Draw, context: Context) -> Any:
        (place, thought, forced), tables = state, self.tables.arrays
        forced = jnp.where(tables.is_open[place] & (thought >= self.budget), forced + 1, 0) % tables.closing.size
        return tables.following[place, draw.token], thought + tables.is_open[place], forced


@functools.lru_cache(maxsize=32)
def _tables(vocabulary: Vocabulary, pattern: Automaton) -> Shared:
    spellings, numbers = Spellings(vocabulary.spellings), dict[bytes, int]()
    masks = (np.packbits(spellings.states_after(pattern, state) != DEAD) for state in range(len(pattern.following)))
    mask_of = np.array([numbers.setdefault(mask.tobytes(), len(numbers)) for mask in masks], np.int32)
    distinct = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), -1)
    arrays = pattern.following, pattern.is_final, mask_of, distinct, spellings.joined, spellings.starts
    return _on_device(_Tables._make([*arrays, spellings.lengths]))


@functools.lru_cache(maxsize=4)
def _thought_tables(vocabulary: Vocabulary, opening: str, closing: str) -> Shared:
    """The tags are found in the text, so it does not matter how tokens divide them."""
    thought, spellings = automaton.between(opening, closing), Spellings([text.encode() for text in vocabulary.texts])
    states = range(len(thought.following))
    following = [np.where(spellings.lengths > 0, spellings.states_after(thought, state), state) for state in states]
    # Alone, SentencePiece would put a space before the tag.
    line, ids = (vocabulary.tokenizer.encode(text) for text in ("\n", f"\n{closing}"))
    ids = ids[len(line) :] if ids[: len(line)] == line else vocabulary.tokenizer.encode(closing)
    if max(ids, default=vocabulary.size) >= vocabulary.size or not "".join(vocabulary.texts[i] for i in ids).endswith(
        closing
    ):
        raise StrategyError(f"thinking_budget: the model cannot write {closing!r}")
    return _on_device(_ThoughtTables._make([np.array(following, np.int32), thought.is_final, np.array(ids, np.int32)]))


def _on_device(tables: Any) -> Shared:
    with jax.ensure_compile_time_eval():  # they are kept, and may be first asked for during a trace
        return Shared(jax.tree.map(jnp.asarray, tables))


def _build(constraint: _Constraint) -> Automaton:
    try:
        return constraint.automaton
    except StrategyError as error:
        raise StrategyError(f"{constraint.label[:120]} cannot be used: {error}") from None


def _truncates(rule: Rule) -> bool:
    return (
        type(rule).__module__ == truncation.__name__
        or isinstance(rule, contrast.Dola)
        or rule == shaping.Temperature(0)
    )
