"""Lists the strategies, the metrics and the bundled configs."""

import inspect
import re
from collections.abc import Iterable

from rich.table import Column, Table
from rich.text import Text

from analysis.metrics.catalogue import METRICS
from decoding.catalogue import BUILTIN
from experiments.cli.terminal import stdout
from experiments.settings.config_files import BUNDLED
from experiments.settings.plugins import Plugins
from experiments.training.config import BUNDLED as BUNDLED_TRAINING


def print_lists(kinds: Iterable[str], plugins: Plugins) -> None:
    components = [*BUILTIN.values(), *plugins.rules.values()]
    configs = [("run", BUNDLED), ("train", BUNDLED_TRAINING)]
    lists = {
        "strategies": [("sample", "Draw from the model's own distribution.")]
        + [(component.usage(), _summary(component)) for component in components],
        "metrics": [
            (name, metric.summary or _summary(getattr(metric.compute, "func", metric.compute)))
            for name, metric in (METRICS | plugins.metrics).items()
        ],
        "configs": [
            (f"{command} {path.stem}", " ".join(re.findall(r"^# (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)))
            for command, folder in configs
            for path in sorted(folder.glob("*.yaml"))
        ],
    }
    console = stdout()
    for kind in kinds:
        table = Table(Column(kind.capitalize(), max_width=40, overflow="fold"), "", box=None, pad_edge=False)
        for entry in lists[kind]:
            table.add_row(*map(Text, entry))
        console.print(table, "")


def _summary(documented: object) -> str:
    return (inspect.cleandoc(documented.__doc__ or "")).partition("\n")[0]
