"""The commands that train and export a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from experiments.cli.common import Overrides, explained


def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled config such as tiny.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The training folder, which then works as a model.")],
    overrides: Overrides = None,
) -> None:
    """Train a model from scratch or fine-tune one, or resume that."""
    with explained():
        from experiments.training import trainer
        from experiments.training.config import load_train_config

        log = trainer.train(load_train_config(config, overrides or ()), out).log
        validated = log.dropna(subset="validation_loss")[["step", "tokens", "loss", "validation_loss"]]
        print(validated.to_string(index=False, na_rep="", float_format="{:.3f}".format))
        print(f"Use it as `model: {out}`", file=sys.stderr)


def export(
    model: Annotated[str, typer.Argument(help="A training folder, or one of its checkpoints/<step>.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
) -> None:
    """Write a trained model as a Hugging Face folder."""
    with explained(resumable=False):
        from experiments.training import exporting

        exporting.export(model, out)
        print(f"The model is in {out}", file=sys.stderr)
