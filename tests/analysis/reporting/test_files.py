"""Where a report goes, and the files beside it."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from analysis import AnalysisError, report
from analysis.reporting import page
from analysis.reporting.methods import _references
from tests.experiments.runs import contents, go
from tests.latex import require_latex


@pytest.fixture
def run(scored):
    return lambda name: scored(name, [{"strategy": "s", "text": "a" * n} for n in range(1, 4)])


def test_a_report_of_several_runs_leaves_theirs_alone(run):
    report(run("a"))
    before = contents("a")
    assert report(["a", run("b")]) == Path("a+b/report.html").resolve()
    with pytest.raises(AnalysisError, match="that run's own report"):
        report(["a", "b"], "a")
    assert contents("a") == before


def test_only_files_that_a_report_wrote_are_replaced_or_removed(run):
    (figures := Path("paper/figures")).mkdir(parents=True)
    for name in ("curves-lr.png", "values.pdf"):
        (figures / name).write_text("mine")
    assert (
        "were not saved, since figures/ has other files of those names: values.pdf"
        in report(run("a"), "paper").read_text()
    )
    assert (figures / "values.png").exists()
    (figures / "table.tex").write_text("mine")
    Path("a/metrics.csv").unlink()
    shutil.rmtree("a/generations")
    report("a", "paper/report.html")
    left = {path.name: path.read_text() for path in figures.iterdir()}
    assert left == dict.fromkeys(["curves-lr.png", "values.pdf", "table.tex"], "mine")


def test_out_is_a_folder_or_a_page_that_is_ours(run, decodelab):
    assert decodelab("report", run("a"), "--out", "new/").exit_code == 0 and Path("new/report.html").is_file()
    Path("mine.html").write_text("mine")
    for out, message in {"paper.pdf": "must end in .html", "mine.html": "is not a report"}.items():
        with pytest.raises(AnalysisError, match=message):
            report("a", out)
    assert Path("mine.html").read_text() == "mine" and not Path("paper.pdf").exists()


def test_labels_that_differ_only_in_the_middle_differ_in_a_figure(scored, opened):
    labels = [
        f"repetition_penalty(1.1) | temperature(0.{n}) | top_k(40) | top_p(0.95) | min_p(0.05)" for n in range(5, 9)
    ]
    tab = opened(report(scored("a", [{"strategy": label, "text": "a"} for label in labels])))
    shown = "\n".join(tab.locator("figure", has_text="values.pdf").locator("svg text").all_text_contents())
    assert all(f"(0.{n})" in shown for n in range(5, 9))


def test_display_names_reach_the_findings_the_texts_the_figures_and_the_paper(scored, opened):
    scored("a", [{"strategy": label, "text": "a" * n} for label in ("kept", "hidden") for n in range(1, 4)])
    Path("paper.yaml").write_text("rows: [kept]\nnames: {kept: Ours, length: Size}")
    tab = opened(report("a", display="paper.yaml"))
    for text in (*map(tab.inner_text, ["#findings", "#results", "figure"]), Path("a/figures/table.tex").read_text()):
        assert "Ours" in text and "Size" in text and "kept" not in text and "hidden" not in text
    assert tab.locator("#cells label").all_inner_texts() == ["Ours"]


def test_the_table_the_methods_and_all_references_compile(study, monkeypatch):
    require_latex()
    go("data.shuffle=3", "seed=5")
    monkeypatch.chdir(report("out").with_name("figures"))
    assert "holtzman2020" in Path("methods.bib").read_text() and "hewitt2022" not in Path("methods.bib").read_text()
    Path("all.bib").write_text("".join(entry for _, entry in _references().values()))
    preamble = r"\documentclass[twocolumn]{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
    body = r"\input{methods}\input{table}\nocite{*}\bibliographystyle{plain}\bibliography{all}"
    Path("p.tex").write_text(rf"{preamble}\hyphenpenalty=10000\begin{{document}}{body}\end{{document}}")
    for command in ("pdflatex -halt-on-error p", "bibtex p", "pdflatex -halt-on-error p", "pdftotext -raw p.pdf"):
        assert "Warning--" not in subprocess.check_output(command.split(), stdin=subprocess.DEVNULL, text=True)
    printed = " ".join(Path("p.txt").read_text().split())
    facts = "on 7 prompts, taken from docs.jsonl at random with seed 3", "10 new tokens, and seed 5", "top_p(0.95)"
    assert [fact for fact in (*facts, "Holm", "Table 1:") if fact not in printed] == []


@pytest.mark.parametrize("name", ["figures", "report.html"])
def test_a_disk_that_fills_names_the_file_and_leaves_no_part_of_it(run, decodelab, monkeypatch, name):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    report(run("a"))
    before = contents("a")
    if name == "report.html":
        monkeypatch.setattr(page, "replace_files", lambda folder, page, files: [])
    monkeypatch.setattr(os, "fsync", full)
    result = decodelab("report", "a")
    assert result.exit_code == 2 and name in result.stderr and contents("a") == before
