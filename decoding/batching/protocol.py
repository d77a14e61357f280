"""What the decoding loop asks of a model."""

from typing import Any, Protocol, runtime_checkable

from jaxtyping import Array, Float, Int, PyTree


class LanguageModel(Protocol):
    """An autoregressive model that is a JAX pytree.

    A batch is a rectangle: each of `prompts` prompts is continued by `copies` rows. What the model knows of
    a prompt (its *prefix*) is computed once, and read by all of that prompt's rows. What it knows of a
    row's own tokens lives in the *cache*. Both are pytrees that the loop only passes along, and divides or
    compacts by the first axis of each leaf. In the prefix, that is the prompts.
    """

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its continuation may hold together."""

    def prefill(
        self, tokens: Int[Array, "prompts width"], lengths: Int[Array, "prompts"]
    ) -> tuple[Float[Array, "prompts vocab"], PyTree]:
        """Read right-padded prompts. Return the float32 logits after each one's last token, and the prefix."""

    def new_cache(self, prefix: Any, copies: int, slots: int) -> PyTree:
        """Return a cache with room for `slots` tokens a row. Every leaf starts with [prompts * copies].

        To make more room, the loop pads each leaf with zeros to the shape that a larger `slots` gives.
        """

    def step(
        self, prefix: Any, cache: Any, tokens: Int[Array, "prompts copies"], index: Int[Array, ""]
    ) -> tuple[Float[Array, "prompts copies vocab"], PyTree]:
        """Append each row's generated token number `index`. Return the next logits and the new cache."""


@runtime_checkable
class LookaheadModel(LanguageModel, Protocol):
    """A model that can also read tokens without keeping them, as contrastive search and speculation need.

    `index` is how many generated tokens each row has behind it. What its cache holds from there on must not count.
    """

    def propose(
        self,
        prefix: Any,
        cache: Any,
        tokens: Int[Array, "prompts copies n"],
        index: Int[Array, "prompts copies"],
        *,
        in_sequence: bool,
    ) -> tuple[Float[Array, "prompts copies n width"], PyTree]:
        """Read tokens that follow one another, or else are alternatives for one position.

        Return their final hidden states, and what `commit` needs, with leaves that start [prompts, copies, n].
        """

    def commit(self, cache: Any, pending: Any, index: Int[Array, "prompts copies"]) -> PyTree:
        """Store proposed tokens from `index` on, and return the new cache."""

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """The logits that follow from final hidden states."""

    def prompt_states(self, prefix: Any) -> Float[Array, "prompts length width"]:
        """The final hidden states of the right-padded prompts."""


@runtime_checkable
class LayeredModel(LanguageModel, Protocol):
    """A model that can show what its early layers predict, as ours does. This is not a public interface."""

    @property
    def depth(self) -> int:
        """Its number of blocks."""

    @property
    def has_tied_head(self) -> bool: ...

    def with_exits(self, layers: tuple[int, ...]) -> Any:
        """The same model, whose logits are those after so many blocks each and then its own, end to end."""


@runtime_checkable
class PagedModel(LanguageModel, Protocol):
    """A model that knows where each token lies in its cache, as ours does. This is not a public interface."""

    def new_cache(self, prefix: Any, copies: int, slots: int, reach: int = 1) -> PyTree:
        """`reach` is the most tokens that will be committed at once, of which all but one may be taken back."""

    def prefill(
        self, tokens: Int[Array, "prompts width"], lengths: Int[Array, "prompts"], common: int = 0
    ) -> tuple[Float[Array, "prompts vocab"], PyTree]:
        """The first `common` tokens are the same in all prompts, and are read once."""

    @property
    def has_lean_step(self) -> bool:
        """Whether `lean_step` is faster than `step`, on a device that takes rows in turn."""

    def lean_step(
        self,
        prefix: Any,
        cache: Any,
        tokens: Int[Array, "prompts copies"],
        index: Int[Array, ""],
        leaders: Int[Array, "prompts copies"],
    ) -> tuple[Float[Array, "prompts copies vocab"], PyTree]:
        """A `step` that computes each distinct context once, and skips rows that have ended and slots that are empty.

        A row's *leader* is the first of its prompt's rows that has the same tokens, or -1 if the row has ended.
        """

    def copy_rows(
        self, cache: Any, sources: Int[Array, "rows"], start: Int[Array, "rows"], end: Int[Array, ""]
    ) -> PyTree:
        """Give each row its source's tokens from number `start` up to `end`. A row that is a source is its own."""


@runtime_checkable
class PooledModel(Protocol):
    """A model that keeps what it has read in a pool of pages, as ours does. This is not a public interface."""

    @property
    def has_pool(self) -> bool:
        """Whether a pool serves it as well as a cache does."""

    def new_pool(self, pages: int, page_size: int) -> list[PyTree]:
        """A tree for each layer, whose leaves start with [pages]."""

    def read_new(
        self, pool: Any, tokens: Int[Array, "new"], view: Any
    ) -> tuple[Float[Array, "new width"], list[PyTree]]:
        """Store tokens where a `View` says, and return their final hidden states. `pool` is used up."""

    def logits_of(self, hidden: Float[Array, "new width"]) -> Float[Array, "new vocab"]:
        """The logits that follow from final hidden states."""
