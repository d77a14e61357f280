"""The `decodelab` command. Each subcommand imports what it needs, so that `--help` is quick."""

import contextlib
import enum
import io
import json
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments.errors import ExperimentError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config, like data.limit=100."),
]


Prompt = Annotated[str, typer.Argument(help="The text to continue.")]
ModelName = Annotated[str, typer.Option("--model", metavar="M", help="A Hub id or a folder.")]
Expression = Annotated[str, typer.Option("--strategy", metavar="S", help="Like 'temperature(0.9) | top_p(0.95)'.")]
Chat = Annotated[bool, typer.Option("--chat", help="Send the prompt as a message, in the model's chat template.")]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="The system message of a chat.")]
Prefill = Annotated[str, typer.Option(metavar="TEXT", help="Text that starts the reply.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides the random numbers.")]
DType = Annotated[str, typer.Option(metavar="TYPE", help="auto, float32 or bfloat16.")]
PluginFiles = Annotated[list[Path] | None, typer.Option("--plugin", metavar="FILE", help="A file of your own rules.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class Listing(enum.StrEnum):
    strategies = enum.auto()
    metrics = enum.auto()
    configs = enum.auto()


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
def generate(
    prompt: Prompt,
    model: ModelName,
    strategy: Expression = "sample",
    max_new_tokens: Annotated[int, typer.Option(metavar="N", help="The cap on the continuation.")] = 200,
    seed: Seed = 0,
    stop: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="End where this text appears.")] = None,
    chat: Chat = False,
    system: System = None,
    prefill: Prefill = "",
    dtype: DType = "auto",
    plugins: PluginFiles = None,
    color: Annotated[
        bool,
        typer.Option(
            "--color",
            "--colour",
            help="Colour tokens by probability: blue from 0.5, green from 0.1, orange from 0.01, then red.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Stream one continuation."""
    with _explained(resumable=False):
        from experiments.notebook import Model
        from experiments.terminal import print_stream

        if color and as_json:
            raise ExperimentError("--color has no effect on --json, whose logprobs hold the same numbers")
        loaded = Model(model, dtype=dtype, plugins=plugins or ())
        settings: dict[str, Any] = {
            "max_new_tokens": max_new_tokens,
            "seed": seed,
            "stop": stop or [],
            "chat": chat,
            "system": system,
        }
        if as_json:
            print(loaded.generate(prompt, loaded.cell(strategy), prefill=prefill, **settings).iloc[0].to_json())
        else:
            print_stream(loaded.stream(prompt, strategy, prefill=prefill, **settings), colour=color)


@app.command()
def inspect(
    prompt: Prompt,
    model: ModelName,
    strategy: Expression = "sample",
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Tokens to show at each stage.")] = 8,
    seed: Seed = 0,
    chat: Chat = False,
    system: System = None,
    prefill: Prefill = "",
    dtype: DType = "auto",
    plugins: PluginFiles = None,
    as_json: AsJson = False,
) -> None:
    """Show the next token's distribution before and after each rule."""
    with _explained(resumable=False):
        from experiments.notebook import Model
        from experiments.terminal import print_inspection

        loaded = Model(model, dtype=dtype, plugins=plugins or ())
        inspection = loaded.inspect(prompt, strategy, prefill=prefill, seed=seed, chat=chat, system=system)
        if as_json:
            print(json.dumps({"tokens": inspection.tokens[["id", "text", "model_prob", "prob"]].to_dict("records")}))
        else:
            print_inspection(inspection, top)


@app.command("list")
def list_(
    kind: Annotated[Listing | None, typer.Argument(help="Only this list.")] = None, plugins: PluginFiles = None
) -> None:
    """List the strategies, the metrics and the bundled configs."""
    with _explained(resumable=False):
        from experiments.plugins import load_plugins
        from experiments.terminal import print_lists

        print_lists([kind] if kind else list(Listing), load_plugins(plugins or ()).rules)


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
    with _explained(resumable=False):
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
def _explained(*, resumable: bool = True) -> Iterator[None]:
    """Turn a user's mistake or an interruption into a message and an exit status, with no traceback."""
    from decoding import DecodingError, StrategyError
    from lm import ModelError

    try:
        yield
    except BrokenPipeError:
        raise  # the reader has gone, as `head` does, and typer ends quietly
    except (ExperimentError, ModelError, StrategyError, DecodingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        advice = " Finished work is stored: run the same command again to resume." if resumable else ""
        print(f"Interrupted.{advice}", file=sys.stderr)
        raise typer.Exit(130) from None
