"""Runs or resumes training."""

import dataclasses
import math
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from rich.console import Console

from experiments.digest import digest
from experiments.errors import ExperimentError
from experiments.progress import stderr, token_progress
from experiments.storage.files import exclusive
from experiments.training import corpus, folder
from experiments.training.config import TrainConfig
from experiments.training.origin import Origin
from lm import Checkpoint
from lm.devices.placement import Placement
from lm.files import training_folder
from lm.model.parameters import Parameters, weight_shapes
from lm.training.optimizer import Optimizer
from lm.training.steps import restore_state, step_writer


@dataclasses.dataclass(frozen=True)
class TrainResult:
    folder: Path
    log: pd.DataFrame
    """The content of `log.csv`."""


def train(config: TrainConfig, out: str | Path, *, quiet: bool = False) -> TrainResult:
    """Train into the folder `out`, from its latest checkpoint if it has one. Progress goes to standard error."""
    out, console = Path(out), stderr(quiet)
    folder.read_marker(out)  # refuses a folder that is not ours
    texts = corpus.read_texts(config)
    origin = Origin(config, texts.training)
    stream, held_out = (corpus.token_stream(part, origin.checkpoint) for part in texts)
    windows = corpus.Windows(stream, config)
    # The weights, their gradient, and Adam's two moments.
    placement = Placement.fitting(4 * origin.checkpoint.weight_bytes("float32"), config.weight_shards)
    optimizer = _optimizer(config, origin.checkpoint, placement)
    fingerprints = origin.fingerprints() | {f"{part} text": digest(text) for part, text in texts._asdict().items()}
    shapes = weight_shapes(optimizer.architecture)
    console.print(
        f"{sum(weight.size for weight in shapes.values()):,} parameters; {len(stream):,} training tokens, "
        f"seen {config.steps * config.tokens_per_step / len(stream):.1f} times; {len(held_out):,} validation tokens"
    )

    with exclusive(out):
        folder.begin(out, config, optimizer.dtype, fingerprints, origin.files)
        done = max(training_folder.kept_steps(out), default=None)
        if done is not None:
            console.print(f"Resuming after step {done:,} of {config.steps:,}")
        _take_steps(config, out, optimizer, origin, done, windows, held_out, console)
    return TrainResult(out, pd.read_csv(out / folder.LOG))


def _take_steps(
    config: TrainConfig,
    out: Path,
    optimizer: Optimizer,
    origin: Origin,
    done: int | None,
    windows: corpus.Windows,
    held_out: corpus.Tokens,
    console: Console,
) -> None:
    """Train on from the checkpoint of step `done`, or from the start. Step 0 only validates and saves."""
    if done is None:
        state = optimizer.start(origin.weights(optimizer.placement))
    else:
        shapes = jax.eval_shape(optimizer.start, weight_shapes(optimizer.architecture))
        state = restore_state(out, done, shapes, optimizer.placement)
    with (
        step_writer(out, config.keep) as writer,
        folder.open_log(out, done) as log,
        token_progress(console, "Training", config.steps - (done or 0)) as advance,
    ):
        for step in range(0 if done is None else done + 1, config.steps + 1):
            values = {}
            if step > 0:
                state, loss, norm = optimizer.update(state, windows.batch(step))
                values = {
                    "learning_rate": float(optimizer.rate(step)),
                    "loss": float(loss),
                    "gradient_norm": float(norm),
                }
                advance(config.tokens_per_step, 1, f"step {step:,}, loss {values['loss']:.3f}")
            is_kept = step % config.checkpoint_every == 0 or step == config.steps
            if is_kept:
                values["validation_loss"] = _validation_loss(optimizer, state.weights, held_out, config)
            _refuse_divergence(values, step, out)
            log.add(step=step, tokens=step * config.tokens_per_step, **values)
            if is_kept:
                log.sync()
                writer.save(step, state)
                console.print(f"Step {step:,}: validation loss {values['validation_loss']:.3f}")


def _optimizer(config: TrainConfig, checkpoint: Checkpoint, placement: Placement) -> Optimizer:
    return Optimizer(
        placement=placement,
        architecture=checkpoint.architecture,
        dtype=checkpoint.dtype(config.dtype),
        warmup_steps=int(config.warmup * config.steps),
        final_learning_rate=config.decay_to * config.learning_rate,
        **config.model_dump(include={"steps", "learning_rate", "weight_decay", "clip_norm", "beta1", "beta2"}),
    )


def _validation_loss(optimizer: Optimizer, weights: Parameters, stream: corpus.Tokens, config: TrainConfig) -> float:
    """Total loss over total tokens, in nats."""
    batches = corpus.validation_batches(stream, config)
    total = sum(np.asarray(optimizer.losses(weights, windows), np.float64)[real].sum() for windows, real in batches)
    return float(total / (len(stream) - 1))


def _refuse_divergence(values: dict[str, float], step: int, out: Path) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            fault = f"the {name.replace('_', ' ')} is {'NaN' if math.isnan(value) else value} at step {step}."
            if kept := training_folder.kept_steps(out):
                fault += f" The last good checkpoint is {out / training_folder.STEPS / str(kept[-1])}."
            raise ExperimentError(
                f"training diverged: {fault} Lower learning_rate and train into a new --out; "
                "`model:` can start it from a checkpoint"
            )
