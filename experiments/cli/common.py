"""What the commands share: options, and how they end on a mistake."""

import contextlib
import enum
import errno
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from analysis.text.plain_text import printable
from experiments import interruption
from experiments.errors import ExperimentError, is_out_of_memory

if TYPE_CHECKING:
    from analysis.tables.layout import TextTable


class Format(enum.StrEnum):
    terminal = enum.auto()
    markdown = enum.auto()
    latex = enum.auto()
    csv = enum.auto()


Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config, like data.limit=100."),
]
ModelName = Annotated[str, typer.Option("--model", metavar="M", help="A Hub id or a folder.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides the random numbers.")]
DType = Annotated[str, typer.Option(metavar="TYPE", help="auto, float32 or bfloat16.")]
PluginFiles = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE", help="A file of your own rules, searches and metrics.")
]
Metrics = Annotated[str | None, typer.Option(metavar="A,B", help="Metrics, with commas between them.")]
Reward = Annotated[str | None, typer.Option(metavar="METRIC", help="A metric of one text, by which texts are ranked.")]


def listed(names: str | None) -> list[str] | None:
    """A comma among a metric's arguments parts nothing."""
    if names is None:
        return None
    return [name.strip() for name in re.findall(r"""(?:\((?:'[^']*'|"[^"]*"|[^)])*\)|[^,])+""", names) if name.strip()]


def show(*layouts: "TextTable", form: Format = Format.terminal) -> None:
    """Print tables. In a pipe, each row stays on one line."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    if form == Format.terminal:
        texts = [table.terminal(width, styled=bool(width)) for table in layouts]
    else:
        texts = [table.latex() if form == Format.latex else table.markdown() for table in layouts]
    print("\n".join(texts), end="")


@contextlib.contextmanager
def explained(*, resumable: bool = True) -> Iterator[None]:
    """Turn a user's mistake or an interruption into a message and an exit status, with no traceback."""
    resume = " Finished work is stored: run the same command again to resume." if resumable else ""
    interruption.message = f"Interrupted.{resume}"
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has gone, as `head` does, and typer ends quietly
    except Exception as error:
        if is_out_of_memory(error):
            cause = printable(str(error).partition("\n")[0])
            advice = "End other processes on it, lower batch_size, use dtype: bfloat16, or raise weight_shards."
            print(f"error: the device ran out of memory ({cause}). {advice}{resume}", file=sys.stderr)
            raise typer.Exit(2) from None
        if not _is_a_mistake(error):
            raise
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = f". Make room.{resume}" if is_full else ""
        print(f"error: {printable(str(error))}{advice}", file=sys.stderr)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        interruption.explain()
        raise typer.Exit(interruption.STATUS) from None


def _is_a_mistake(error: Exception) -> bool:
    from analysis import AnalysisError
    from decoding import DecodingError, StrategyError
    from lm import ModelError

    return isinstance(error, ExperimentError | AnalysisError | ModelError | StrategyError | DecodingError | OSError)
