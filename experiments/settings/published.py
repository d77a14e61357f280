"""A paper's values and protocol in a config, and how a run departs from that protocol."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

import decoding
from analysis.keys import HUMAN
from analysis.metrics.catalogue import find_metric
from experiments.settings.plugins import Plugins
from experiments.settings.section import Section


class Published(Section):
    source: str = Field(min_length=1)
    values: dict[str, dict[str, float]] = Field(default_factory=dict)
    """By strategy and metric, with rates as fractions."""
    protocol: dict[str, str | int | float | bool | None] = Field(default_factory=dict)
    """The paper's settings, by the config's dotted keys."""
    departures: list[str] = Field(default_factory=list)
    """Those that no setting shows."""

    def canonical_values(self, plugins: Plugins) -> dict[str, dict[str, float]]:
        """By the cells' own labels."""
        found: dict[str, dict[str, float]] = {}
        for expression, values in self.values.items():
            labels = [HUMAN]
            if expression != HUMAN:
                labels = [cell.label for cell in decoding.parse(expression, plugins.rules)]
            if len(labels) > 1:
                raise ValueError(f"published.values: {expression!r} is a grid, and values belong to one cell")
            found[labels[0]] = {}
            for name, value in values.items():
                label, metric = find_metric(name, plugins.metrics)
                if not metric.bounds[0] <= value <= metric.bounds[1]:
                    raise ValueError(f"published.values: {name} cannot be {value}. Write a rate as a fraction")
                found[labels[0]][label] = value
        return found

    def changed_settings(self, settings: Mapping[str, Any]) -> list[str]:
        found = []
        for key, theirs in self.protocol.items():
            try:
                ours: Any = functools.reduce(lambda section, name: section[name], key.split("."), settings)
            except (KeyError, TypeError):
                raise ValueError(f"published.protocol: {key!r} is not a key of a config") from None
            if ours not in (theirs, [theirs]):
                found.append(f"{key} is {', '.join(map(str, ours)) if isinstance(ours, list) else ours}, not {theirs}.")
        return found

    def describe(self, settings: Mapping[str, Any], plugins: Plugins, labels: Sequence[str]) -> dict[str, Any]:
        """For the manifest. `settings` is the config as it ran, and `labels` are its cells'."""
        values = self.canonical_values(plugins)
        absent = [label for label in values if label not in (HUMAN, *labels)]
        left_out = [f"Not run: {', '.join(absent)}."] if absent else []
        departures = [*self.changed_settings(settings), *left_out, *self.departures]
        return {"source": self.source, "values": values, "departures": departures}
