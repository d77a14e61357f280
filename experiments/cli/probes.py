"""The subcommands of `decodelab probe`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from experiments.cli.common import DType, ModelName, Seed, explained, listed, show
from experiments.errors import ExperimentError

if TYPE_CHECKING:
    from experiments.probes import Probe

app = typer.Typer(help="Small experiments on decoding, each with a table and a figure.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="DIR", help="For the table as CSV, and the figure as PDF and PNG.")]
Strategies = Annotated[list[str] | None, typer.Option("--strategy", metavar="S", help="A strategy or a grid.")]
Source = Annotated[str, typer.Option(metavar="FILE", help="Documents, as data.source takes them.")]
PromptTokens = Annotated[int, typer.Option(metavar="N", help="Tokens of a document that are its prompt.")]
Limit = Annotated[int, typer.Option(metavar="N", help="How many prompts.")]
NewTokens = Annotated[int, typer.Option(metavar="N", help="The cap on a continuation.")]
_OUT = Path("runs/probes")


@app.command()
def repeat(
    model: ModelName,
    phrase: Annotated[str, typer.Argument(help="The phrase to repeat.")] = "I don't know.",
    times: Annotated[int, typer.Option(metavar="N", help="How many copies.")] = 10,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="Text before the first copy.")] = "",
    dtype: DType = "auto",
    out: Out = _OUT,
) -> None:
    """A phrase's probability as it is repeated."""
    _carry_out(out, lambda probes: probes.repeat(model, phrase, times=times, prompt=prompt, dtype=dtype))


@app.command()
def shape(
    model: ModelName,
    prompts: Annotated[list[str] | None, typer.Argument(help="By default, a flat and a peaked one.")] = None,
    strategies: Strategies = None,
    dtype: DType = "auto",
    out: Out = _OUT,
) -> None:
    """Flat against peaked distributions, and what top-k and top-p keep of each."""
    _carry_out(out, lambda probes: probes.shape(model, dtype=dtype, **_given(prompts=prompts, strategies=strategies)))


@app.command()
def fork(
    model: ModelName,
    strategies: Strategies = None,
    steps: Annotated[str | None, typer.Option(metavar="A,B", help="Where to fork.  [default: each quarter]")] = None,
    source: Source = "builtin:python-docs",
    prompt_tokens: PromptTokens = 32,
    limit: Limit = 16,
    max_new_tokens: NewTokens = 64,
    seed: Seed = 0,
    dtype: DType = "auto",
    out: Out = _OUT,
) -> None:
    """Force another token at one step, keep the random numbers, and measure how far the text moves."""
    data = {"source": source, "prompt_tokens": prompt_tokens, "limit": limit}
    settings = _given(strategies=strategies, data=data, max_new_tokens=max_new_tokens, seed=seed, dtype=dtype)
    _carry_out(out, lambda probes: probes.fork(model, steps=_numbers("--steps", steps), **settings))


@app.command()
def determinism(
    model: ModelName,
    batch_sizes: Annotated[str, typer.Option(metavar="A,B", help="The first is the reference.")] = "16,4,1",
    dtypes: Annotated[str, typer.Option(metavar="A,B", help="The first is the reference.")] = "float32,bfloat16",
    source: Source = "builtin:python-docs",
    prompt_tokens: PromptTokens = 32,
    limit: Limit = 16,
    max_new_tokens: NewTokens = 64,
    out: Out = _OUT,
) -> None:
    """How often greedy text changes with the batch size and the dtype, and at what margin."""
    data = {"source": source, "prompt_tokens": prompt_tokens, "limit": limit}
    settings = _given(dtypes=listed(dtypes), data=data, max_new_tokens=max_new_tokens)
    _carry_out(
        out, lambda probes: probes.determinism(model, batch_sizes=_numbers("--batch-sizes", batch_sizes), **settings)
    )


def _carry_out(out: Path, call: Callable[[Any], "Probe"]) -> None:
    with explained(resumable=False):
        from experiments import probes
        from experiments.probes.probe import probe_layout

        probe = call(probes)
        show(probe_layout(probe))
        probe.save(out)
        print(f"The table and the figure are {out / probe.name}.csv, .pdf and .png", file=sys.stderr)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _numbers(option: str, text: str | None) -> list[int]:
    try:
        return [int(part) for part in listed(text) or ()]
    except ValueError:
        raise ExperimentError(f"{option} takes whole numbers with commas between them, not {text!r}") from None
