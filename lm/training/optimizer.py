"""One step of training: the next-token loss, its gradient, and AdamW."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from lm.architecture import Architecture
from lm.devices.placement import Placement
from lm.model.parameters import Parameters, assemble
from lm.model.transformer import Transformer

# The logits of about this many pairs of a position and a token exist at a time: 512 MB.
_LOGITS_AT_ONCE = 2**27


class State(NamedTuple):
    weights: Parameters
    """Always float32."""
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """AdamW with a linear warm-up, a cosine decay, and clipping of the gradient's global norm."""

    architecture: Architecture
    placement: Placement
    dtype: str
    """Of the matrix products."""
    steps: int
    learning_rate: float
    final_learning_rate: float
    warmup_steps: int
    weight_decay: float
    clip_norm: float
    beta1: float
    beta2: float

    def rate(self, step: int | Array) -> Array:
        """The learning rate of update number `step`, from 1. It peaks at `warmup_steps`."""
        schedule = optax.warmup_cosine_decay_schedule(
            0.0, self.learning_rate, self.warmup_steps, self.steps, self.final_learning_rate
        )
        return jnp.asarray(schedule(step))

    def start(self, weights: Parameters) -> State:
        return self._placed(State(weights, self._transformation().init(weights)))

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def update(self, state: State, windows: Int[Array, "parts rows length"]) -> tuple[State, Array, Array]:
        """Take one step on the mean loss of all `windows`, a part at a time. Also return that loss and the norm."""

        def accumulate(total: tuple[Array, Parameters], part: Array) -> tuple[tuple[Array, Parameters], None]:
            share = jax.value_and_grad(lambda weights: self.losses(weights, part).mean() / len(windows))(state.weights)
            return jax.tree.map(jnp.add, total, share), None

        zero = jnp.float32(0), jax.tree.map(jnp.zeros_like, state.weights)
        (loss, gradient), _ = jax.lax.scan(accumulate, zero, windows)
        updates, optimizer = self._transformation().update(gradient, state.optimizer, state.weights)
        weights = jax.tree.map(jnp.add, state.weights, updates)
        return self._placed(State(weights, optimizer)), loss, optax.tree.norm(gradient)

    @functools.partial(jax.jit, static_argnums=0)
    def losses(self, weights: Parameters, windows: Int[Array, "rows length"]) -> Float[Array, "rows length-1"]:
        """The negative log-probability of every token of each window but its first."""
        rounded = {name: weight.astype(self.dtype) for name, weight in weights.items()}
        model = assemble(self.architecture, rounded, self.placement)
        if rows := self.placement.rows:
            windows = jax.lax.with_sharding_constraint(windows, rows)
        return _losses_in_pieces(model, model.read(windows[:, :-1]), windows[:, 1:])

    def _placed(self, state: State) -> State:
        return jax.device_put(state, self.placement.of_tree(state))

    def _transformation(self) -> optax.GradientTransformation:
        adamw = optax.adamw(
            lambda done: self.rate(done + 1),
            self.beta1,
            self.beta2,
            weight_decay=self.weight_decay,
            mask=lambda weights: {name: weight.ndim > 1 for name, weight in weights.items()},
        )
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), adamw)


def _losses_in_pieces(
    model: Transformer, hidden: Float[Array, "rows length width"], targets: Int[Array, "rows length"]
) -> Float[Array, "rows length"]:
    """Take a few positions of every row at a time. The gradient computes their logits again."""

    def losses(piece: tuple[Array, Array]) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model.logits(piece[0]), piece[1])

    rows, length = targets.shape
    pieces = min(length, -(-targets.size * model.architecture.vocab_size // _LOGITS_AT_ONCE))
    if pieces == 1:
        return losses((hidden, targets))

    def in_pieces(x: Array) -> Array:
        padded = jnp.pad(x, [(0, 0), (0, -length % pieces)] + [(0, 0)] * (x.ndim - 2))
        return padded.reshape(rows, pieces, -1, *x.shape[2:]).swapaxes(0, 1)

    stacked = jax.lax.map(jax.checkpoint(losses), (in_pieces(hidden), in_pieces(targets)))
    return stacked.swapaxes(0, 1).reshape(rows, -1)[:, :length]
