"""The `decodelab` command. Each subcommand imports what it needs, so that `--help` is quick."""

import contextlib
import io
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from experiments.errors import ExperimentError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config, like data.limit=100."),
]


@app.callback()
def _about() -> None:
    """Evaluate decoding strategies for language models, from a config to a table."""


@app.command()
def run(
    config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled config such as quickstart.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder.  [default: runs/<config's name>]")
    ] = None,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show cells, tokens and memory; generate nothing.")
    ] = False,
) -> None:
    """Run an experiment, or resume or extend one, and print its table."""
    with _explained():
        from analysis.table import print_table
        from experiments import runner
        from experiments.config import load_config

        resolved = load_config(config, overrides or ())
        folder = out or _default_folder(Path(config))
        if dry_run:
            print(runner.dry_run(resolved, folder))
            return
        result = runner.run(resolved, folder)
        print_table(result.metrics)
        print(f"Results are in {result.folder}", file=sys.stderr)


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled config such as tiny.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The training folder, which then works as a model.")],
    overrides: Overrides = None,
) -> None:
    """Train a model from scratch or fine-tune one, or resume that."""
    with _explained():
        from experiments.training import trainer
        from experiments.training.config import load_train_config

        log = trainer.train(load_train_config(config, overrides or ()), out).log
        validated = log.dropna(subset="validation_loss")[["step", "tokens", "loss", "validation_loss"]]
        print(validated.to_string(index=False, na_rep="", float_format="{:.3f}".format))
        print(f"Use it as `model: {out}`", file=sys.stderr)


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="A training folder, or one of its checkpoints/<step>.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
) -> None:
    """Write a trained model as a Hugging Face folder."""
    with _explained():
        from experiments.training import trainer

        trainer.export(model, out)
        print(f"The model is in {out}", file=sys.stderr)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model writes more than a legacy locale can show
    app()


def _default_folder(config: Path) -> Path:
    """A run folder's own `config.yaml` resumes that folder."""
    in_a_run = config.name == "config.yaml" and (config.parent / "manifest.json").exists()
    return config.parent if in_a_run else Path("runs", config.stem)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turn a user's mistake or an interruption into a message and an exit status, with no traceback."""
    from decoding import DecodingError, StrategyError
    from lm import ModelError

    try:
        yield
    except (ExperimentError, ModelError, StrategyError, DecodingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        print("Interrupted. Finished work is stored: run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
