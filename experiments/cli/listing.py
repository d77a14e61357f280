"""Lists the strategies, the metrics and the bundled configs."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from analysis.metrics.base.metric import Metric
from analysis.metrics.base.notation import usage
from analysis.metrics.catalogue import BY_QUESTION
from analysis.metrics.definitions import definition
from decoding.catalogue import BUILTIN
from experiments.cli.terminal import stdout
from experiments.settings.config_files import BUNDLED
from experiments.settings.plugins import Plugins
from experiments.training.config import BUNDLED as BUNDLED_TRAINING

_NEEDS = {
    "answer": "right answers",
    "choices": "choices",
    "reference": "references",
    "preference": "a judge",
    "logprobs": "probabilities",
    "answer_prob": "probabilities",
    "entropy": "the model's weights",
    "features": "human text",
    "human_is_kept": "human text",
    "finish_reason": "how each text ended",
    "kept_size": "our own engine",
    "kept_mass": "our own engine",
    "reward_calls": "our own engine",
    "accepted": "a draft model",
    "matched": "a pattern, schema or grammar",
}
"""By the column that a metric reads."""


def print_lists(kinds: Iterable[str], plugins: Plugins) -> None:
    components = [*BUILTIN.values(), *plugins.rules.values()]
    configs = [("run", BUNDLED), ("train", BUNDLED_TRAINING)]
    lists = {
        "strategies": [("sample", "Draw from the model's own distribution.")]
        + [(component.usage(), _summary(component)) for component in components],
        "configs": [
            (f"{command} {path.stem}", " ".join(re.findall(r"^# (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)))
            for command, folder in configs
            for path in sorted(folder.glob("*.yaml"))
        ],
    }
    console = stdout()
    for kind in kinds:
        if kind == "metrics":
            console.print(_metrics(plugins), "")
            continue
        table = Table(Column(kind.capitalize(), max_width=40, overflow="fold"), "", box=None, pad_edge=False)
        for entry in lists[kind]:
            table.add_row(*map(Text, entry))
        console.print(table, "")


def _metrics(plugins: Plugins) -> Group:
    parts: list[Any] = []
    for question, metrics in (BY_QUESTION | ({"Your own": dict(plugins.metrics)} if plugins.metrics else {})).items():
        table = Table(Column(width=32, overflow="fold"), "", box=None, pad_edge=False, show_header=False)
        for name, entry in metrics.items():
            kind: Metric | None
            if isinstance(entry, Metric):
                name, said, kind = name.replace("@1", "@k"), definition(name).replace(" 1 ", " k "), entry
            else:
                name, said, kind = usage(entry), entry.summary(), getattr(entry, "kind", None)
            needs = _needs(kind, is_learned=not isinstance(entry, Metric)) if kind else []
            table.add_row(Text(name), Text.assemble(said, (f" Needs {', '.join(needs)}." if needs else "", "dim")))
        parts += [Text(question, "bold"), table, Text()]
    return Group(*parts)


def _needs(metric: Metric, is_learned: bool) -> list[str]:
    needs = [_NEEDS[column] for column in metric.reads if column in _NEEDS]
    others = {
        f"{metric.samples} samples": metric.samples > 1,
        "the sandbox": metric.looks_at_code,
        "the extra scorers": is_learned,
    }
    return [*needs, *filter(others.get, others)]


def _summary(documented: object) -> str:
    return (inspect.cleandoc(documented.__doc__ or "")).partition("\n")[0]
