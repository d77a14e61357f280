"""Rules that follow the text through an automaton: a pattern, a schema, and the budget of a thought."""

import copy
import functools
import itertools
import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt8

from decoding.automata import automaton, thoughts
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

    @property
    def waits_for_thoughts(self) -> bool:
        """It starts after a thought that the prompt opened, unless it says itself how that ends."""
        return not any(closing in self.label for _, closing in (*thoughts.USUAL_TAGS, *thoughts.OWN_TAGS))

    def objection(self, earlier: Rule) -> str | None:
        if isinstance(earlier, _Constraint | ThinkingBudget):
            return "a text can follow only one of them"
        if _truncates(earlier):
            return f"that could leave no token that fits. Write {self.name} first"
        return None

    def bind(self, vocabulary: Vocabulary) -> Rule:
        return _Masks(_tables(vocabulary, self.automaton, self.waits_for_thoughts))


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


def matches(rules: tuple[Rule, ...], text: str, thought: int | None = 0) -> bool | None:
    """Whether `text` is a whole match of the chain's pattern or schema. None if it has neither.

    `thought` is the length of a thought that the text starts with, or None if that never ends.
    """
    for rule in (rule for rule in rules if isinstance(rule, _Constraint)):
        if not rule.waits_for_thoughts:
            return rule.automaton.matches(text)
        return thought is not None and rule.automaton.matches(text[thought:])
    return None


class _Tables(NamedTuple):
    following: Int[Array, "states 256"]
    is_final: Bool[Array, "states"]
    mask_of: Int[Array, "states"]
    masks: UInt8[Array, "masks vocab/8"]
    """A bit for each token. Most states share theirs with others."""
    joined: UInt8[Array, "bytes"]
    starts: Int[Array, "vocab"]
    lengths: Int[Array, "vocab"]
    in_prompt: UInt8[Array, "prompt_states vocab"]
    """Where each token of the prompt leads an automaton that looks for an open thought."""
    first: Int[Array, "prompt_states"]
    """For each of its states, the one in which the text starts."""


class _Masks(TokenFollower):
    """Its state is the automaton's. A table of where each token leads would be 32 times as large as the masks."""

    tables: Shared

    def start(self, context: Context) -> Array:
        if not context.eos_ids.size:
            raise StrategyError("a pattern or a schema needs a model with an end-of-sequence id")
        return self.tables.arrays.first[_after_prompt(self.tables.arrays.in_prompt, context)]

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
    closing: Int[Array, "states"]
    """The token that goes on with the closing tag."""


class _Closer(TokenFollower):
    """Its state is the automaton's, and the tokens that were thought."""

    budget: int
    tables: Shared

    def start(self, context: Context) -> Any:
        return _after_prompt(self.tables.arrays.following, context), jnp.int32(0)

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        place, thought = state
        only = jnp.full_like(logits, -jnp.inf).at[self.tables.arrays.closing[place]].set(0)
        return jnp.where(self.tables.arrays.is_open[place] & (thought >= self.budget), only, logits)

    def update(self, state: Any, draw: Draw, context: Context) -> Any:
        (place, thought), tables = state, self.tables.arrays
        return tables.following[place, draw.token], thought + tables.is_open[place]


def _after_prompt(following: Array, context: Context) -> Array:
    def read(position: Array, state: Array) -> Array:
        return following[state, context.tokens[position]].astype(jnp.int32)

    return lax.fori_loop(0, context.prompt_length, read, jnp.int32(START))


@functools.lru_cache(maxsize=32)
def _tables(vocabulary: Vocabulary, pattern: Automaton, waits_for_thoughts: bool = True) -> Shared:
    tags, in_prompt, is_open = _prompt_tables(vocabulary)
    whole, own = thoughts.after_a_thought(pattern, tags), len(pattern.following)
    # Of the special tokens only a closing tag can be drawn, and only in a thought.
    closings = {closing for _, closing in tags}
    pairs = zip(vocabulary.spellings, vocabulary.texts, strict=True)
    in_reply, in_thought = (
        Spellings(vocabulary.spellings),
        Spellings([t.encode() if t in closings else s for s, t in pairs]),
    )
    states, numbers = range(len(whole.following)), dict[bytes, int]()
    masks = (np.packbits((in_reply if n < own else in_thought).states_after(whole, n) != DEAD) for n in states)
    mask_of = np.array([numbers.setdefault(mask.tobytes(), len(numbers)) for mask in masks], np.int32)
    distinct = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), -1)
    first = np.where(is_open & waits_for_thoughts, own, START).astype(np.int32)
    arrays = whole.following, whole.is_final, mask_of, distinct, in_thought.joined, in_thought.starts
    return _on_device(_Tables._make([*arrays, in_thought.lengths, in_prompt, first]))


@functools.lru_cache(maxsize=4)
def _prompt_tables(vocabulary: Vocabulary) -> tuple[thoughts.Tags, np.ndarray, np.ndarray]:
    """The model's tags, where each token leads the automaton that follows them, and its final states."""
    tags = [*thoughts.USUAL_TAGS, *(pair for pair in thoughts.OWN_TAGS if pair[0] in vocabulary.texts)]
    reader = thoughts.left_open(tags)
    return tags, _by_token(vocabulary, reader).astype(np.uint8), reader.is_final


def _by_token(vocabulary: Vocabulary, reader: Automaton) -> np.ndarray:
    """Where each token leads from each state. Tags are found in the text, however tokens divide them."""
    spellings, states = Spellings([text.encode() for text in vocabulary.texts]), range(len(reader.following))
    return np.array([np.where(spellings.lengths > 0, spellings.states_after(reader, n), n) for n in states], np.int32)


@functools.lru_cache(maxsize=4)
def _thought_tables(vocabulary: Vocabulary, opening: str, closing: str) -> Shared:
    thought, tag = thoughts.between(opening, closing), closing.encode()
    following, first = _by_token(vocabulary, thought), len(thought.following) - len(tag)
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
    return _on_device(_ThoughtTables._make([following, thought.is_final, next_token]))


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
