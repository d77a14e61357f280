"""The whole page in a real browser: for one run, two runs and several tasks."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from analysis import report
from tests.experiments.runs import go, rows, write_lines

NASTY = "</script><b id=x>$x^$</b><!-- é\x1b"
SHOWN = NASTY.replace("\x1b", r"\x1b")
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "color_scheme": "dark"}


def sections(tab):
    return tab.locator("section h2").all_inner_texts()


def columns(tab):
    return tab.locator(".column h3").all_inner_texts()


def brightness(tab, selector, part):
    colour = tab.locator(selector).first.evaluate(f"element => getComputedStyle(element).{part}")
    return np.mean([float(channel) for channel in re.findall(r"[\d.]+", colour)[:3]])


@pytest.mark.figure_files
def test_a_run_ends_with_a_report_that_reads_by_keyboard_and_on_a_phone(study, decodelab, opened):
    grid = "strategies=[greedy, 'temperature([0.7, 1]) | top_p([0.8, 0.95])']"
    assert decodelab("run", study, "--out=out", "--set", grid, "--set", "batch_size=35").exit_code == 0
    tab, stored = opened("out/report.html"), rows().set_index(["strategy", "prompt_id"])
    assert sections(tab)[:6] == ["Findings", "Table", "Texts", "At a glance", "Heat maps", "By parameter"]
    assert tab.locator(".result p").count() <= 3 and tab.locator(".finding").first.is_hidden()
    assert tab.locator(".finding .aim").first.text_content() == "closer to human is better"
    figures = tab.locator("figure").count()
    assert len(list(Path("out/figures").glob("*.pdf"))) == len(list(Path("out/figures").glob("*.png"))) == figures == 9
    curve = tab.locator("figure", has_text="curves-top_p").locator("svg text").all_text_contents()
    assert curve[:3] == ["0.8", "0.95", "top_p"]

    colour = tab.locator("tr", has_text="greedy").locator(".swatch").get_attribute("style").split()[-1]
    for name in ("values", "frontier", "rank-frequency"):
        assert colour in tab.locator("figure", has_text=f"figures/{name}.pdf").inner_html()

    for place, key in (("#none", "Enter"), ("#cells input >> nth=0", "Space"), ("#next", "Enter")):
        tab.press(place, key)
    assert columns(tab) == ["human"] and tab.locator(".body").text_content() == stored.text["human", 1]
    for key in ("Tab", "Tab", "ArrowRight", "ArrowRight"):
        tab.keyboard.press(key)
    assert float(tab.inner_text(".token").split()[5]) == pytest.approx(np.exp(stored.logprobs["human", 1][1]), rel=0.1)
    tab.fill("#filter", "TOP_P(0.8")
    tab.click("#all")
    assert columns(tab) == ["human", "temperature(0.7) | top_p(0.8)", "temperature(1.0) | top_p(0.8)"]
    assert len({column.bounding_box()["y"] for column in tab.locator(".column").all()}) == 1
    assert brightness(tab, "body", "backgroundColor") > 200 > 60 > brightness(tab, "svg text", "fill")

    phone = opened("out/report.html", **PHONE)
    assert brightness(phone, "body", "backgroundColor") < 60 < 200 < brightness(phone, "svg text", "fill")
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    assert phone.locator(".body").first.bounding_box()["width"] > 340
    assert phone.locator(".scroll").evaluate("table => (table.scrollLeft = 999, table.scrollLeft)") > 0
    assert 0 <= phone.locator("td.label").first.bounding_box()["x"] < 20
    phone.locator(".body span").first.tap()
    assert phone.locator(".token").first.inner_text().startswith("token 0")
    phone.tap("h1")
    assert phone.locator(".token").first.inner_text() == ""

    go()
    assert not Path("out/report.html").exists() and not any(Path("out/figures").iterdir())


@pytest.mark.figure_files
def test_markup_and_formulas_in_scored_text_stay_text_and_loops_are_marked(scored, opened):
    records = [{"strategy": NASTY, "text": NASTY}, {"strategy": "_loops", "text": "so" + "\n" * 70 + "ends"}]
    tab = opened(
        report(scored("out", [record | {"prompt": NASTY} for record in records], "perplexity", keep_prompt=True))
    )
    assert tab.locator("#x").count() == 0
    assert [tab.locator(place).first.text_content().strip() for place in ("td", ".wording", ".body")] == [SHOWN] * 3
    assert {SHOWN, f"Prompt 0: {SHOWN}", "_loops"} <= set(tab.locator("svg text").all_text_contents())
    assert SHOWN in tab.inner_text("#findings") and SHOWN in tab.inner_text("#methods")
    assert "".join(tab.locator(".body .loop").all_text_contents()) == "\n" * 70
    assert tab.locator(".body .break").first.bounding_box()["width"] > 3
    assert tab.locator(".body:has(.break)").evaluate("text => text.scrollWidth <= text.clientWidth")


def test_a_single_cell_an_unfinished_run_and_an_empty_one(study, opened):
    go("strategies=greedy", "data.prompt_tokens=null", "batch_size=4")
    assert sections(opened(report("out")))[:5] == ["Findings", "Table", "Texts", "At a glance", "Along the text"]
    Path("out/metrics.csv").unlink()
    first, second = Path("out/generations").iterdir()
    first.unlink()
    tab = opened(report("out"))
    assert "is not finished" in tab.inner_text(".warning")
    assert tab.locator("td").last.inner_text() == str(len(rows()))
    second.unlink()
    assert sections(opened(report("out", "elsewhere/page.html"))) == ["How it was made"]


def test_two_runs_with_other_prompts_keep_each_its_own_question_and_answer(scored, opened):
    runs = [
        scored(
            name,
            [{"prompt": f"{name} {n}?", "text": "1", "answer": answer, "strategy": "s"} for n in range(3)],
            "accuracy",
        )
        for name, answer in (("ones", 1), ("twos", 2))
    ]
    tab = opened(report(runs))
    assert [label.strip() for label in tab.locator(".whose, td.label").all_inner_texts()] == ["ones", "s", "twos", "s"]
    assert tab.locator("#findings h4").all_text_contents() == ["ones", "twos"] and tab.locator(".best").count() == 0
    assert tab.inner_text("#wording").split() == ["ones", "0?", "The", "right", "answer:", "1"]
    tab.select_option("#collection", "twos")
    assert tab.inner_text("#wording").split() == ["twos", "0?", "The", "right", "answer:", "2"]
    assert columns(tab) == ["twos, s"] and tab.inner_text(".verdict") == "Wrong: it answers 1"


def test_two_runs_of_the_same_prompts_stand_side_by_side(scored, opened):
    runs = [scored(name, [{"prompt": "p", "text": name, "strategy": "s"}]) for name in ("first", "second")]
    tab = opened(report(runs))
    tab.click("#all")
    assert columns(tab) == ["first, s", "second, s"] and tab.locator("#collection").is_hidden()
    assert tab.locator(".body").all_inner_texts() == ["first", "second"]


def test_tasks_have_their_own_findings_texts_and_figures(study, opened):
    write_lines("q.jsonl", ({"text": f"{n}+1?", "sum": n + 1, "words": f"Wort {n}"} for n in range(4)))
    tasks = {
        "sums": {"data": {"answer": "sum"}, "samples": 4, "metrics": ["accuracy", "pass@4", "maj@4", "cost"]},
        "german": {"data": {"reference": "words"}, "metrics": ["chrf"]},
    }
    config = {"data": {"source": "q.jsonl"}, "strategies": ["greedy", "sample"], "batch_size": 32, "tasks": tasks}
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | config, sort_keys=False))
    go()
    tab = opened(report("out"), **PHONE)
    assert tab.locator("#findings h3").all_inner_texts() == tab.locator(".groups th").all_inner_texts() == list(tasks)
    assert sections(tab)[3:5] == list(tasks) and tab.evaluate("document.documentElement.scrollWidth") == 390
    assert {"by-samples.pdf", "quality-cost.pdf"} <= {path.name for path in Path("out/figures/sums").iterdir()}
    assert tab.locator(".verdict").count() == 4 and "The right answer: 1" in tab.inner_text("#wording")
    tab.get_by_text("2 more").last.press("Enter")
    tab.get_by_text("sample 3").wait_for()
    assert [facts.split(" · ")[0][-1] for facts in tab.locator(".facts").all_inner_texts()] == list("010123")
    tab.select_option("#collection", "german")
    tab.click("#previous")
    assert columns(tab) == ["Reference", "greedy", "sample"] and tab.locator(".body").first.inner_text() == "Wort 3"


def test_back_and_a_link_lead_to_the_view_that_was_there(scored, opened):
    records = [{"prompt": f"Q{n}", "strategy": name, "text": f"{name} {n}"} for name in "ab" for n in range(4)]
    tab = opened(page := report(scored("out", records)))

    def view():
        return tab.locator("#prompt option:checked").inner_text()[-2:], tab.locator(".body").all_inner_texts()

    views = [view()]
    for step in ("#next", "nav a >> nth=0", "#next", "#cells input >> nth=0"):
        tab.click(step)
        views.append(view())
    assert views[1] == views[2] == ("Q1", ["a 1", "b 1"]) and views[-1] == ("Q2", ["b 2"])
    address = tab.url.partition("#")[2]
    for expected in views[-2::-1]:
        tab.go_back()
        assert view() == expected
    tab = opened(page)
    tab.evaluate("address => (location.hash = address)", address)
    tab.reload()
    assert view() == views[-1]


@pytest.mark.figure_files
def test_someone_who_has_only_the_page_can_save_a_figure_and_copy_the_table(scored, opened):
    folder = scored("out", [{"strategy": name, "text": "a" * n} for name in ("x", "y_") for n in (1, 2, 3)])
    Path("sent.html").write_bytes(report(folder).read_bytes())
    tab, saved = opened("sent.html", permissions=["clipboard-read"]), []
    for link in tab.locator("figure").first.locator("a").all():
        with tab.expect_download() as download:
            link.click()
        saved.append((download.value.suggested_filename, download.value.path().read_bytes()))
    assert saved[0] == ("values.pdf", Path("out/figures/values.pdf").read_bytes()) and saved[1][0] == "values.svg"
    assert "y_" in ElementTree.fromstring(saved[1][1]).itertext()
    for form, expected in {"LaTeX": Path("out/figures/table.tex").read_text(), "CSV": "y_,2.0,"}.items():
        tab.locator("#results").get_by_text(f"Copy as {form}").click()
        assert expected in tab.evaluate("navigator.clipboard.readText()")


def test_scored_text_is_named_by_its_files_and_shows_only_what_it_has(scored, opened):
    long = "\n".join(map(chr, range(0x100, 0x150)))
    records = [{"prompt": "p", "text": f"{long} It is 21/2.", "answer": "10.5", "strategy": "s"}]
    tab = opened(report(scored("out", records, "accuracy")))
    assert tab.inner_text("header p") == "out.jsonl" and "tiny-gpt2" not in Path("out/figures/table.tex").read_text()
    assert tab.inner_text(".verdict") == "Right: it answers 21/2" and tab.locator("#scale").is_hidden()
    assert tab.locator("#only option").all_inner_texts() == ["All texts", "Right"]
    assert tab.locator(".body").evaluate("body => body.scrollHeight <= body.clientHeight + 1")
