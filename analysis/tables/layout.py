"""A table of text, and its forms for a terminal, Markdown and LaTeX."""

import dataclasses
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from analysis.tables.latex import tabular
from analysis.text.plain_text import markdown, one_line

_UNBOUNDED = 100_000


class Entry(NamedTuple):
    text: str
    interval: str = ""
    is_best: bool = False
    differs: bool = False
    """Whether it has a star."""
    is_words: bool = False
    """Whether it is a label, though it stands among the numbers."""


@dataclasses.dataclass(frozen=True)
class TextTable:
    title: str
    headings: Sequence[str]
    labels: int
    """How many of the first columns hold words. The others hold numbers."""
    rows: Sequence[Sequence[Entry]]
    notes: Sequence[str] = ()
    groups: Sequence[tuple[str, int]] = ()
    """Headings that span the columns of numbers, each with how many."""

    @property
    def column_groups(self) -> list[str]:
        """Each column's."""
        spanned = [name for name, count in self.groups for _ in range(count)]
        return [""] * (len(self.headings) - len(spanned)) + spanned

    @property
    def are_words(self) -> list[bool]:
        """Of each column."""
        columns = range(len(self.headings))
        return [place < self.labels or any(row[place].is_words for row in self.rows) for place in columns]

    def terminal(self, width: int | None = None, styled: bool = False) -> str:
        """Intervals go on lines of their own where `width` is too little. A label or a number is never cut short."""
        out = io.StringIO()
        console = Console(file=out, width=_UNBOUNDED, force_terminal=styled, emoji=False, highlight=False)
        table = self._rich_table(" ")
        if width and console.measure(table).maximum > width:
            table = self._rich_table("\n")
        if self.title:
            console.print(Text(one_line(self.title), "italic"))
        console.print(table)
        return "\n".join([*map(str.rstrip, out.getvalue().splitlines()), *map(one_line, self.notes)]) + "\n"

    def markdown(self) -> str:
        def cell(entry: Entry) -> str:
            text = f"**{markdown(entry.text)}**" if entry.is_best else markdown(entry.text)
            return " ".join(filter(None, [text + (r"\*" if entry.differs else ""), entry.interval]))

        rule = ["---" if is_words else "--:" for is_words in self.are_words]
        pairs = zip(self.column_groups, self.headings, strict=True)
        headings = (f"{group}: {heading}" if group else heading for group, heading in pairs)
        lines = [map(markdown, headings), rule, *(map(cell, row) for row in self.rows)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join(filter(None, [markdown(self.title), table, *map(markdown, self.notes)])) + "\n"

    def latex(self) -> str:
        """A `tabular` for the package booktabs. The title and the notes are comments, for the caption's author."""
        comments = [f"% {one_line(line)}" for line in (self.title, *self.notes) if line]
        return "\n".join([*comments, tabular(self)]) + "\n"

    def _rich_table(self, gap: str) -> Table:
        def cell(entry: Entry) -> Text:
            text = Text.assemble((one_line(entry.text), "bold" if entry.is_best else ""), "*" if entry.differs else "")
            return text.append(gap + entry.interval, "dim") if entry.interval else text

        above = [f"{one_line(group)}\n" if self.groups else "" for group in self.column_groups]
        are_words = self.are_words
        columns = (
            Column(
                Text(above[index] + one_line(heading)), justify="left" if are_words[index] else "right", no_wrap=True
            )
            for index, heading in enumerate(self.headings)
        )
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for row in self.rows:
            table.add_row(*map(cell, row))
        return table


def scaled(values: Any, style: Any) -> Any:
    """With a fraction as a percentage, if the metric is shown as one. `style` is a row of its estimates."""
    return values * (100 if style["is_percent"] else 1)


def number(value: float, style: Any, sign: str = "") -> str:
    """A metric's value as tables show it."""
    return "n/a" if math.isnan(value) else f"{scaled(value, style):{sign}z.{style['decimals']}f}"


def bounds(low: float, high: float, style: Any) -> str:
    return "" if math.isnan(low) else f"[{number(low, style)}, {number(high, style)}]"


def p_value(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.3f}" if value >= 0.001 else "<0.001"


def heading(style: Any) -> str:
    return f"{style['heading']} %" if style["is_percent"] else str(style["heading"])
