import io
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from analysis import AnalysisError, table
from tests.analysis.simulated import with_lengths, write_run

LABELS = [
    "temperature(0.9) | top_p(0.95)",
    "[bold]a_b_ *c* `d` <i>e</i> --f",
    r"50% & $x^$ #1 {g} ~ \input",
    "=1+1",
    "NA",
]
GRID = {f"t{t}k{k}": {"family": "f", "temperature": t, "top_k": k} for t in (0.5, 1.0) for k in (40, 640)}


@pytest.fixture
def run(tmp_path):
    lengths = {"human": [10, 12, 14]} | {label: [7 + n, 9 + n, 11 + n] for n, label in enumerate(LABELS)}
    return write_run(tmp_path / "run", with_lengths(lengths), ["length", "repetition", "zipf"])


@pytest.fixture
def grid(tmp_path):
    lengths = {"human": [5, 5], "greedy": [5, 5]} | {label: [2 * n + 1] * 2 for n, label in enumerate(GRID)}
    return write_run(tmp_path / "grid", with_lengths(lengths), ["length"], GRID)


def test_the_terminal_shows_labels_whole_rates_as_percentages_and_notes(run, decodelab):
    lines = [" ".join(line.split()) for line in decodelab("table", run, "--no-intervals").stdout.splitlines()]
    assert lines[3:9] == [
        "human 12.0 100.0 n/a 3",
        *(f"{label} {9 + n}.0 100.0 n/a 3" for n, label in enumerate(LABELS)),
    ]
    assert "zipf, 6 rows: a slope needs two distinct tokens" in lines


def test_markdown_renders_the_labels_and_the_closest_to_human_in_bold(run, decodelab):
    tokens = MarkdownIt().enable("table").parse(decodelab("table", run, "--format", "markdown").stdout)
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    assert [[(part.type, part.content) for part in cell] for cell in cells[5::5]] == [[("text", x)] for x in LABELS]
    assert [i for i, cell in enumerate(cells) if any(part.type == "strong_open" for part in cell)] == [4 * 5 + 1]


def test_latex_compiles_and_prints_the_labels(run, grid, decodelab, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    commands = [("table", run), ("compare", run), ("table", grid, "--pivot", "temperature,top_k")]
    body = "\n\n".join(decodelab(*command, "--format", "latex").stdout for command in commands)
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}\pdfpagewidth=50cm"
    (tmp_path / "t.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    printed = subprocess.run(
        ["pdftotext", "-layout", "t.pdf", "-"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert all(label in printed for label in LABELS)


def test_csv_holds_all_digits_and_no_formula(run, decodelab):
    read = pd.read_csv(io.StringIO(decodelab("table", run, "--format", "csv").stdout), keep_default_na=False)
    assert read.strategy.tolist() == ["human", *LABELS[:3], "'=1+1", "NA"]
    assert table(run).strategy.tolist() == ["human", *LABELS]
    pd.testing.assert_frame_equal(read.filter(like="length"), table(run).filter(like="length"))
    assert "'=1+1" in (run / "metrics.csv").read_text() and "'=1+1" in (run / "cells.csv").read_text()


def test_control_characters_never_reach_the_terminal(tmp_path, decodelab):
    run = write_run(tmp_path / "run", with_lengths({"a\x1b[2J\nb": [1, 2]}), ["length"])
    for form in ("terminal", "markdown", "latex", "csv"):
        shown = decodelab("table", run, "--format", form).stdout
        assert "x1b" in shown and "\x1b" not in shown


def test_a_pivot_places_cells_by_their_parameters(grid, decodelab):
    assert table(grid, pivot=("temperature", "top_k"), intervals=False).to_dict("list") == {
        "metric": ["length"] * 2,
        "temperature": [0.5, 1.0],
        "top_k=40": [1, 5],
        "top_k=640": [3, 7],
    }
    shown = decodelab("table", grid, "--pivot", "temperature,top_k", "--format=markdown", "--no-intervals").stdout
    assert "| 1 | **5.0** | 7.0 |" in shown and "Human: 5.0" in shown


def test_mistakes_are_named(run, grid, tmp_path):
    with pytest.raises(AnalysisError, match="Did you mean 'top_k'"):
        table(grid, pivot=("temperature", "top_p"))
    with pytest.raises(AnalysisError, match="unknown metric 'mauve'"):
        table(run, metrics=["mauve"])
    with pytest.raises(AnalysisError, match="is not a run folder"):
        table(tmp_path)
    (run / "metrics.csv").unlink()
    with pytest.raises(AnalysisError, match="is not finished"):
        table(run)
