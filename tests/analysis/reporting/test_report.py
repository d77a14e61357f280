"""The report, in a real browser."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from analysis import report
from analysis.reporting import page
from experiments import score
from tests.experiments.runs import contents, go, rows

NASTY = "</script><b id=x>$x^$</b><!-- é\x1b"
SHOWN = NASTY.replace("\x1b", r"\x1b")
# Pairs of labels in one figure whose boxes overlap. A box is taller than its letters.
OVERLAPS = """() => [...document.querySelectorAll("figure svg")].flatMap((svg) => {
  const boxes = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return boxes.flatMap(([x, a], i) => boxes.slice(0, i).filter(([, b]) => meet(a, b)).map(([y]) => [x, y]));
})"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser):
    """Opens a page. It must log nothing, fetch nothing, and have no labels that overlap."""
    events = []

    def visit(path):
        tab, url = browser.new_page(), Path(path).resolve().as_uri()
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", events.append)
        tab.on("request", lambda request: request.url == url or events.append(request.url))
        tab.goto(url)
        assert tab.evaluate(OVERLAPS) == []
        return tab

    yield visit
    assert events == []


@pytest.fixture
def no_files(monkeypatch):
    """PDF and PNG take most of a report's time, and one test has them."""
    monkeypatch.setattr(page.style, "save", lambda figure, stem: None)


def sections(tab):
    return tab.locator("section h2").all_inner_texts()


def test_a_run_ends_with_a_report_whose_samples_can_be_filtered(study, decodelab, opened):
    grid = "strategies=[greedy, 'temperature([0.7, 1]) | top_p([0.8, 0.95])']"
    assert decodelab("run", study, "--out=out", "--set", grid, "--set", "batch_size=35").exit_code == 0
    tab, stored = opened("out/report.html"), rows().set_index(["strategy", "prompt_id"])
    assert sections(tab)[:4] == ["Closest to human text", "At a glance", "Heat maps", "By parameter"]
    distance = pd.read_csv("out/metrics.csv").query("metric == 'perplexity'").set_index("strategy").value
    assert tab.locator(".card code").first.inner_text() == (distance[1:] - distance.human).abs().idxmin()
    figures = tab.locator("figure").count()
    assert len(list(Path("out/figures").glob("*.pdf"))) == len(list(Path("out/figures").glob("*.png"))) == figures == 8
    assert tab.locator("article").count() == 6
    tab.fill("#filter", "TOP_P(0.8")
    assert tab.locator("article").count() == 2
    tab.fill("#filter", "human")
    tab.click("#next")
    assert tab.locator("article p").text_content() == stored.text["human", 1]
    tab.locator("article p span").nth(2).hover()
    assert float(tab.inner_text("#tip").split()[4]) == pytest.approx(np.exp(stored.logprobs["human", 1][2]), rel=0.1)
    go()
    assert not Path("out/report.html").exists() and not any(Path("out/figures").iterdir())


def test_markup_and_formulas_in_scored_text_stay_text_and_loops_are_marked(tmp_path, tiny_gpt2, opened):
    records = [{"strategy": NASTY, "text": NASTY}, {"strategy": "_loops", "text": "so ababab"}]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record | {"prompt": NASTY}) + "\n" for record in records))
    score(tmp_path / "a.jsonl", tiny_gpt2, tmp_path / "out", metrics="perplexity", quiet=True)
    tab = opened(tmp_path / "out" / "report.html")
    assert tab.locator("#x").count() == 0 and "no human text" in tab.inner_text("#results")
    assert [tab.locator(place).first.text_content() for place in ("td", ".wording", "article p")] == [SHOWN] * 3
    assert {SHOWN, f"Prompt 0: {SHOWN}", "_loops"} <= set(tab.locator("svg text").all_text_contents())
    assert "".join(tab.locator("article p span").all_text_contents()[-13:-9]) == " é" + r"\x1b"
    tab.check("#looping")
    assert tab.locator("article").count() == 1 and "".join(tab.locator("article .loop").all_inner_texts()) == "ababab"


def test_a_single_cell_an_unfinished_run_and_an_empty_one(study, opened, no_files):
    go("strategies=greedy", "data.prompt_tokens=null", "batch_size=4")
    assert sections(opened(report("out"))) == ["Results", "At a glance", "Tokens", "Samples", "How it was made"]
    Path("out/metrics.csv").unlink()
    first, second = Path("out/generations").iterdir()
    first.unlink()
    tab = opened(report("out"))
    assert "is not finished" in tab.inner_text(".warning")
    assert tab.locator("td").last.inner_text() == str(len(rows()))
    second.unlink()
    assert sections(opened(report("out", "elsewhere/page.html"))) == ["How it was made"]


def test_a_hundred_cells_fit_ten_megabytes_as_a_subset(tmp_path, tiny_gpt2, opened, no_files):
    """The page holds 50 prompts at most, so 60 fill it as 5,000 do."""
    random, out = np.random.default_rng(0), tmp_path / "out"
    labels = [f"temperature({t / 10}) | top_p({p / 10})" for t in range(1, 11) for p in range(1, 11)]
    texts = random.integers(97, 123, (60 * len(labels), 200), np.uint8).view("S200")[:, 0].astype(str)
    pd.DataFrame({"strategy": labels * 60, "text": texts}).to_parquet(tmp_path / "a.parquet")
    score(tmp_path / "a.parquet", tiny_gpt2, out, metrics="length", report=False, quiet=True)
    for part in (out / "generations").iterdir():
        table = pq.read_table(part)
        for name in ("logprobs", "entropy"):
            table = table.set_column(table.schema.get_field_index(name), name, [list(-random.random((60, 200)))])
        pq.write_table(table, part)
    assert 4e6 < report(out).stat().st_size < 10e6
    assert "This is a subset" in opened(out / "report.html").inner_text("#samples")


@pytest.mark.parametrize("name", ["values.pdf", "report.html"])
def test_a_disk_that_fills_names_the_file_and_leaves_no_part_of_it(study, decodelab, monkeypatch, name):
    go("strategies=greedy", "metrics=length")
    if name == "report.html":
        monkeypatch.setattr(page.style, "save", lambda figure, stem: None)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents("out")
    monkeypatch.setattr(os, "fsync", full)
    result = decodelab("report", "out")
    assert result.exit_code == 2 and name in result.stderr and contents("out") == before
