import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from experiments import score
from tests.experiments.runs import write_lines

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

    def visit(path, **device):
        tab, url = browser.new_page(**device), Path(path).resolve().as_uri()
        tab.set_default_timeout(20_000)
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", events.append)
        tab.on("request", lambda request: request.url == url or events.append(request.url))
        tab.goto(url)
        assert tab.evaluate(OVERLAPS) == []
        return tab

    yield visit
    assert events == []


@pytest.fixture
def scored(tmp_path, tiny_gpt2, monkeypatch):
    """Makes a run folder of given texts, in the working folder."""
    monkeypatch.chdir(tmp_path)

    def make(name, records, metrics="length", **options):
        write_lines(f"{name}.jsonl", records)
        score(f"{name}.jsonl", tiny_gpt2, name, metrics=metrics, report=False, quiet=True, **options)
        return Path(name)

    return make
