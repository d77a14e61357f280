"""A table as LaTeX that fits the width of the text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from analysis.text.plain_text import latex

if TYPE_CHECKING:
    from analysis.tables.layout import Entry, TextTable

_ONE_COLUMN = 44  # the characters that fit in one of a paper's two columns
_LONG_LABEL, _LONG_HEADING = 16, 6
# What is still too wide is scaled down, if the document has loaded graphicx.
_FITTED = r"""\begingroup\footnotesize\setlength{\tabcolsep}{3pt}\sbox0{%%
%s}%%
\noindent\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\else\usebox0\fi
\endgroup"""


def tabular(table: "TextTable") -> str:
    """In a wide table the type is smaller, intervals stand under their values, and long words take two lines."""
    by_column = zip(
        table.headings, *([f"{e.text} {e.interval}".strip() for e in row] for row in table.rows), strict=True
    )
    is_wide = sum(max(map(len, column)) + 2 for column in by_column) > _ONE_COLUMN
    head = [list(map(latex, _in_lines(text, _LONG_HEADING) if is_wide else [text])) for text in table.headings]
    body = [
        line
        for row in table.rows
        for line in _lines(
            [_entry(entry, place < table.labels or entry.is_words, is_wide) for place, entry in enumerate(row)]
        )
    ]
    columns = "".join("l" if is_words else "r" for is_words in table.are_words)
    columns = f"@{{}}{columns}@{{}}" if is_wide else columns
    parts = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *_groups(table), *_lines(head), r"\midrule", *body]
    whole = "\n".join([*parts, r"\bottomrule", r"\end{tabular}"])
    return _FITTED % whole if is_wide else whole


def floating(table: "TextTable", label: str) -> str:
    """A table across both columns of a paper, with the first of its notes as the caption."""
    caption = " ".join(filter(None, [table.title and f"{table.title}.", *table.notes[:1]]))
    lines = [r"\begin{table*}", r"\centering", table.latex() + rf"\caption{{{latex(caption)}}}", rf"\label{{{label}}}"]
    return "\n".join([*lines, r"\end{table*}"]) + "\n"


def _entry(entry: "Entry", is_label: bool, is_wide: bool) -> list[str]:
    """Its lines."""
    if is_label:
        return list(map(latex, _in_lines(entry.text, _LONG_LABEL) if is_wide else [entry.text]))
    text = rf"\textbf{{{latex(entry.text)}}}" if entry.is_best else latex(entry.text)
    lines = [text + (r"\rlap{$^{*}$}" if entry.differs else "")]
    lines += [rf"{{\scriptsize {entry.interval}}}"] if entry.interval else []
    return lines if is_wide else [r"~\,".join(lines) if entry.differs else " ".join(lines)]


def _in_lines(text: str, width: int) -> list[str]:
    """At most two, broken at a space, and by preference between two rules."""
    if len(text) <= width:
        return [text]
    parts = text.split(" | ") if " | " in text else text.split(" ")
    joint = " | " if " | " in text else " "
    splits = ([joint.join(parts[:n]) + joint.rstrip(), joint.join(parts[n:])] for n in range(1, len(parts)))
    return min(splits, key=lambda lines: max(map(len, lines)), default=[text])


def _lines(cells: Sequence[list[str]]) -> list[str]:
    height = max(map(len, cells))
    lines = [" & ".join(cell[n] if n < len(cell) else "" for cell in cells) + r" \\" for n in range(height)]
    return [*lines[:-1], lines[-1] + "[2pt]"] if height > 1 else lines


def _groups(table: "TextTable") -> list[str]:
    spans, rules, last = [], [], table.labels
    for name, count in table.groups:
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{latex(name)}}}")
        rules.append(rf"\cmidrule(lr){{{last + 1}-{last + count}}}")
        last += count
    return [" & ".join([""] * table.labels + spans) + r" \\", " ".join(rules)] if spans else []
