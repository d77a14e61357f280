"""What the decoding loop asks of a model."""

from typing import Any, Protocol

from jaxtyping import Array, Float, Int, PyTree


class LanguageModel(Protocol):
    """An autoregressive model that is a JAX pytree.

    A batch is a rectangle: each of `prompts` prompts is continued by `copies` rows. What the model knows of
    a prompt (its *prefix*) is computed once, and read by all of that prompt's rows. What it knows of a
    row's own tokens lives in the *cache*. Both are pytrees that the loop only passes along.
    """

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its continuation may hold together."""

    def prefill(
        self, tokens: Int[Array, "prompts width"], lengths: Int[Array, "prompts"]
    ) -> tuple[Float[Array, "prompts vocab"], PyTree]:
        """Read right-padded prompts. Return the float32 logits after each one's last token, and the prefix."""

    def new_cache(self, prefix: Any, copies: int, slots: int) -> PyTree:
        """Return a cache with room for `slots` tokens a row. Every leaf starts with [prompts, copies].

        To make more room, the loop pads each leaf with zeros to the shape that a larger `slots` gives.
        """

    def step(
        self, prefix: Any, cache: Any, tokens: Int[Array, "prompts copies"], index: Int[Array, ""]
    ) -> tuple[Float[Array, "prompts copies vocab"], PyTree]:
        """Append each row's generated token number `index`. Return the next logits and the new cache."""
