"""Strategies (chains of rules) and grids of them, built with calls and `|`."""

import collections
import dataclasses
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from decoding.errors import StrategyError
from decoding.rule import Rule

MAX_CELLS = 10_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Strategy:
    """One cell of a grid: rules that apply left to right, followed by one draw."""

    rules: tuple[Rule, ...] = ()

    @property
    def label(self) -> str:
        """The canonical expression, which parses back to this strategy."""
        return " | ".join(rule.label for rule in self.rules) or "sample"

    @property
    def family(self) -> str:
        """The label without its arguments."""
        return " | ".join(rule.name for rule in self.rules) or "sample"

    @property
    def parameters(self) -> dict[str, Any]:
        """Every argument by column name: `rule` for a rule's first, `rule.name` for the others.

        The second use of a rule in one chain is `rule_2`.
        """
        uses: collections.Counter[str] = collections.Counter()
        columns = {}
        for rule in self.rules:
            uses[rule.name] += 1
            stem = rule.name if uses[rule.name] == 1 else f"{rule.name}_{uses[rule.name]}"
            for position, field in enumerate(rule.parameters()):
                columns[f"{stem}.{field.name}" if position else stem] = getattr(rule, field.name)
        return columns

    def __str__(self) -> str:
        return self.label


class Grid:
    """Distinct strategies, in order. `a | b` chains each cell of `a` with each cell of `b`."""

    def __init__(self, cells: Iterable[Strategy]) -> None:
        self._cells = tuple(dict.fromkeys(cells))
        _check_size(len(self._cells))

    def __or__(self, other: "Grid") -> "Grid":
        _check_size(len(self) * len(other))
        return Grid(Strategy(first.rules + second.rules) for first in self for second in other)

    def __iter__(self) -> Iterator[Strategy]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, index: int) -> Strategy:
        return self._cells[index]

    def __repr__(self) -> str:
        return f"Grid({[cell.label for cell in self]})"


class Term:
    """A rule as the notation writes it. Calling it gives a grid, with one axis for each list argument."""

    def __init__(self, rule: type[Rule]) -> None:
        self._rule = rule
        self.__doc__ = rule.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Grid:
        signature = inspect.signature(self._rule.__init__)
        usage = f"{self._rule.name}({', '.join(field.name for field in self._rule.parameters())})"
        try:
            arguments = signature.bind(None, *args, **kwargs).arguments
        except TypeError as error:
            raise StrategyError(f"{usage}: {error}") from None
        del arguments["self"]
        axes = [value if isinstance(value, list) else [value] for value in arguments.values()]
        if not all(axes):
            raise StrategyError(f"{usage}: an empty list gives no cells")
        _check_size(math.prod(map(len, axes)))
        settings = (dict(zip(arguments, values, strict=True)) for values in itertools.product(*axes))
        return Grid(Strategy((self._rule(**setting),)) for setting in settings)


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise StrategyError(f"the grid has {cells:,} cells, and the limit is {MAX_CELLS:,}")
