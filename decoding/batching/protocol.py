"""What decoding asks of a model."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from jaxtyping import Array, Float, Int, PyTree

from decoding.paging.view import View


class LanguageModel(Protocol):
    """An autoregressive model that is a JAX pytree.

    Each of its layers keeps what it has read in pages, with a slot for each token. Decoding makes, shares, copies and
    frees those pages. A slot that no token sees may hold any finite values.
    """

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its continuation may hold together."""

    @property
    def windows(self) -> Sequence[int | None]:
        """For each layer, how many of the latest tokens it sees, its own included. None is all of them."""

    def new_pages(self, layer: int, count: int, size: int) -> PyTree:
        """Return `count` pages of `size` slots. Every leaf starts with [count]."""

    def read_new(
        self, pool: list[Any], tokens: Int[Array, "rows n"], view: View
    ) -> tuple[Float[Array, "rows n width"], list[PyTree]]:
        """Store new tokens where `view` says. Return their final hidden states, and each layer's pages.

        A token sees the earlier tokens of its text, of which some may be new in other rows.
        """

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """The float32 logits that follow from final hidden states."""


@runtime_checkable
class LayeredModel(LanguageModel, Protocol):
    """A model that can show what its early layers predict, as ours does. This is not a public interface."""

    @property
    def has_tied_head(self) -> bool: ...

    def with_exits(self, layers: tuple[int, ...]) -> Any:
        """The same model, whose logits are those after so many blocks each and then its own, end to end."""
