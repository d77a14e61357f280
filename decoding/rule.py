"""The interface of a rule: a frozen dataclass that maps one row's logits to logits."""

import dataclasses
import math
import numbers
import re
import typing
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from decoding.errors import StrategyError

Logits = Float[Array, "vocab"]

# Parameters are traced as int32 and float32.
_LARGEST = {int: 2**31 - 1, float: 3e38}


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a parameter may take, given as `Annotated[float, Range(...)]`."""

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False

    def __contains__(self, value: float) -> bool:
        return (value > self.low if self.open_low else value >= self.low) and value <= self.high

    def __str__(self) -> str:
        low = f"{'above' if self.open_low else 'at least'} {self.low:g}"
        bounds = [(low, self.low), (f"at most {self.high:g}", self.high)]
        return " and ".join(words for words, bound in bounds if math.isfinite(bound))


Mass = Annotated[float, Range(0, 1, open_low=True)]
NonNegative = Annotated[float, Range(0)]
Count = Annotated[int, Range(1)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Context:
    """What a rule may know of its row. Fields may be added, so read them by name."""

    key: PRNGKeyArray
    """Random key for this rule, row and step, independent of the draw's."""
    step: Int[Array, ""]
    """How many tokens the row has generated."""
    tokens: Int[Array, "capacity"]
    """The prompt, then the generated tokens, then -1."""
    prompt_length: Int[Array, ""]
    eos_ids: Int[Array, "eos"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Draw:
    """A drawn token and how it came about. Stacked over steps, this is a row's trace."""

    token: Int[Array, "..."]
    logprob: Float[Array, "..."]
    """Under the model's own distribution, before any rule."""
    sampler_logprob: Float[Array, "..."]
    """Under the distribution that the token was drawn from."""
    entropy: Float[Array, "..."]
    """Of the model's own distribution, in nats."""
    kept_size: Int[Array, "..."]
    """How many tokens the rules left."""
    kept_mass: Float[Array, "..."]
    """The model's own probability of those tokens."""


@typing.dataclass_transform(frozen_default=True)
class Rule:
    """Base of all rules. A subclass declares its parameters as annotated fields.

    A stateless rule writes only `__call__`. One that needs its row's `Context`, or a memory, writes `apply`
    instead, and `start` and `update` for the memory. The parameters are pytree leaves: inside these methods
    they are traced scalars, so that rows with different values share a batch and a compilation.
    """

    name: ClassVar[str]
    """The rule's name in the notation: its class name in snake case."""

    def __call__(self, logits: Logits) -> Logits:
        """Return new logits, with -inf for the tokens that must not be drawn."""
        raise NotImplementedError(f"{type(self).__name__} defines neither __call__ nor apply")

    def start(self, context: Context) -> PyTree:
        """Return the rule's state before the first step."""
        return None

    def apply(self, logits: Logits, state: Any, context: Context) -> Logits:
        """Return new logits, given the rule's state and the row's context."""
        return self(logits)

    def update(self, state: Any, draw: Draw, context: Context) -> PyTree:
        """Return the state after `draw`. `context` is the one that `apply` saw."""
        return state

    def __init_subclass__(cls) -> None:
        cls.name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        dataclasses.dataclass(frozen=True)(cls)
        names = [field.name for field in cls.parameters()]

        def unflatten(_: None, leaves: Any) -> Rule:
            rule = object.__new__(cls)  # skips the range checks, which tracers cannot pass
            rule.__dict__.update(zip(names, leaves, strict=True))
            return rule

        jax.tree_util.register_pytree_node(cls, lambda rule: ([getattr(rule, n) for n in names], None), unflatten)

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self), include_extras=True)
        for field in self.parameters():
            value = _coerce(getattr(self, field.name), hints[field.name], f"{self.name}: {field.name}")
            object.__setattr__(self, field.name, value)

    @classmethod
    def parameters(cls) -> tuple[dataclasses.Field[Any], ...]:
        """The rule's fields, in the order of its arguments."""
        return dataclasses.fields(typing.cast(Any, cls))

    @property
    def label(self) -> str:
        """The canonical spelling: required arguments by position, others by name unless at their default."""
        arguments = [
            repr(value) if field.default is dataclasses.MISSING else f"{field.name}={value!r}"
            for field in self.parameters()
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name


def keep(logits: Logits, mask: Bool[Array, "vocab"]) -> Logits:
    """Rule out every token where `mask` is false."""
    return jnp.where(mask, logits, -jnp.inf)


def _coerce(value: Any, hint: Any, subject: str) -> int | float:
    """Check a parameter against its annotation, and give it the annotated type."""
    kind, *ranges = typing.get_args(hint) if typing.get_origin(hint) is Annotated else (hint,)
    if isinstance(value, bool) or not issubclass(type(value), numbers.Real):
        raise StrategyError(f"{subject} must be a number, not {value!r}")
    if not abs(value) <= _LARGEST[kind]:
        raise StrategyError(f"{subject} must be finite and at most {_LARGEST[kind]} in size")
    if kind is int and value != math.floor(value):
        raise StrategyError(f"{subject} must be a whole number, not {value!r}")
    for allowed in ranges:
        if value not in allowed:
            raise StrategyError(f"{subject} must be {allowed}, not {value!r}")
    return kind(value) + 0  # adding zero turns -0.0 into 0.0, so equal cells have equal labels
