import io
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from analysis import AnalysisError, TextMetric, compare, table
from benchmarks.coverage import draw_prompts, draw_texts
from tests.analysis.simulated import with_lengths, write_run
from tests.latex import require_latex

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


def test_markdown_renders_the_labels_and_the_closest_to_human_in_bold(run, tmp_path, decodelab):
    tokens = MarkdownIt().enable("table").parse(decodelab("table", run, "--format", "markdown").stdout)
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    assert [[(part.type, part.content) for part in cell] for cell in cells[5::5]] == [[("text", x)] for x in LABELS]
    assert not any(part.type == "strong_open" for cell in cells for part in cell)  # three prompts tell nothing apart
    lengths = {"human": [9, 10] * 10, "far": [3, 2] * 10, "near": [10, 10] * 10, "tied": [7, 11] * 10}
    shown = decodelab(
        "table", write_run(tmp_path / "more", with_lengths(lengths), ["length"]), "--format=markdown"
    ).stdout
    assert [line.split()[1] for line in shown.splitlines() if "**" in line] == ["near", "tied"]


def compiled(body, folder, options="", preamble=""):
    """The text of the PDF, and LaTeX's log."""
    require_latex()
    opening = (
        rf"\documentclass[{options}]{{article}}\usepackage[T1]{{fontenc}}\usepackage{{lmodern,booktabs}}{preamble}"
    )
    (folder / "t.tex").write_text(f"{opening}\\begin{{document}}\n{body}\\end{{document}}")
    for command in ("pdflatex -halt-on-error t.tex", "pdftotext -layout t.pdf"):
        subprocess.run(command.split(), cwd=folder, check=True, stdin=subprocess.DEVNULL)
    return (folder / "t.txt").read_text(), (folder / "t.log").read_text(errors="replace")


def test_latex_compiles_and_prints_the_labels(run, grid, decodelab, tmp_path):
    commands = [("table", run), ("compare", run), ("table", grid, "--pivot", "temperature,top_k")]
    body = "\n\n".join(decodelab(*command, "--format", "latex").stdout for command in commands)
    printed, _ = compiled(body, tmp_path, preamble=r"\pdfpagewidth=50cm")
    assert {word for label in LABELS for word in label.split()} <= set(printed.split())


def test_twelve_strategies_by_six_metrics_fit_a_two_column_article(decodelab, tmp_path):
    random = np.random.default_rng(0)
    prompts = draw_prompts(random, 30)
    labels = [f"temperature({t}) | top_p({p})" for t in (0.7, 0.9, 1.0, 1.5) for p in (0.8, 0.9, 0.95)]
    rows = pd.concat(draw_texts(random, prompts, label, harder=1 + n / 10) for n, label in enumerate(labels))
    run = write_run(
        tmp_path / "run", rows, ["perplexity", "self_bleu4", "zipf", "repetition", "distinct_2", "coherence"]
    )
    tabular = decodelab("table", run, "--format=latex", "--baseline", labels[0]).stdout
    printed, log = compiled(rf"Text.\begin{{table*}}{tabular}\end{{table*}}", tmp_path, "twocolumn")
    assert "Overfull" not in log and printed.count("[") == 12 * 6
    assert (
        printed.count("\N{ASTERISK OPERATOR}") == (compare(run, baseline=labels[0]).differences.p_holm < 0.05).sum() > 0
    )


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
    assert "| 1 | 5.0 | 7.0 |" in shown and "Human: 5.0" in shown


@pytest.mark.parametrize("name", ["noise", "value", "metric"])
def test_a_parameter_may_have_the_name_of_one_of_our_columns(tmp_path, decodelab, name):
    cells = {f"{a}{b}": {"family": "f", name: a, "k": b} for a in (1, 2) for b in (3, 4)}
    run = write_run(tmp_path / "run", with_lengths({label: [int(label)] * 2 for label in cells}), ["length"], cells)
    assert table(run, pivot=(name, "k"), intervals=False).iloc[:, 1:].to_numpy().tolist() == [[1, 13, 14], [2, 23, 24]]
    assert (
        "| 2 | 23.0 | 24.0 |"
        in decodelab("table", run, f"--pivot={name},k", "--format=markdown", "--no-intervals").stdout
    )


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


class Some(TextMetric):
    is_share = True

    def __call__(self, row):
        return True if len(row.tokens) < 7 else None


@pytest.mark.parametrize(("metrics", "line"), [([Some], "a 100.0 6"), ([Some, "length"], "a 100.0 6 15.5 30")])
def test_a_users_share_looks_like_ours_and_counts_only_its_values(tmp_path, decodelab, metrics, line):
    run = write_run(tmp_path / "run", with_lengths({"a": range(1, 31)}), metrics)
    assert line.split() in map(str.split, decodelab("table", run, "--no-intervals").stdout.splitlines())


def test_a_tuned_table_fits_one_column_of_a_paper(tmp_path, decodelab):
    chosen = {
        "Greedy": "greedy",
        "Nucleus": "temperature(0.6) | top_p(0.95)",
        "Min-p": "temperature(1.5) | min_p(0.05)",
    }
    rows = with_lengths(dict.fromkeys(chosen.values(), [1] * 1119))
    rows = rows.assign(text=np.resize(["1", "2", "none", "1"], len(rows)), answer="1", finish_reason="length")
    tuning = {
        "dev": 200,
        "by": "accuracy",
        "budget": 8,
        "tied": [],
        "tried": dict.fromkeys(chosen, 8),
        "chosen": {"m": chosen},
    }
    latex = decodelab("table", write_run(tmp_path / "run", rows, ["accuracy"], tuning=tuning), "--format=latex").stdout
    printed, log = compiled(latex, tmp_path, "twocolumn")
    assert "Nucleus" in printed and "Overfull" not in log
