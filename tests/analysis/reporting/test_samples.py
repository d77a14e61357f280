"""Searching and filtering the texts, in a real browser."""

import pytest

from analysis import report
from analysis.reporting import samples

ODD = {3: "It is 8.", 12: "No idea.", 70: "ab" * 50 + " is 7", 75: "A needle: 7"}


@pytest.fixture
def graded(scored):
    """The right answer is always 7. `careful` gives it, and `hasty` has the odd texts and is cut off at doc-79."""
    records = [
        {"prompt_id": f"doc-{n}", "prompt": f"Question {n}?", "answer": 7, "strategy": strategy}
        | {"text": odd.get(n, "It is 7."), "finish_reason": "length" if odd and n == 79 else "stop"}
        for strategy, odd in (("careful", {}), ("hasty", ODD))
        for n in range(80)
    ]
    return scored("out", records, "accuracy")


def listed(tab):
    return [option.partition(":")[0] for option in tab.locator("#prompt option").all_inner_texts()]


def test_filters_and_search_cover_all_prompts_under_their_given_ids(graded, opened):
    tab = opened(report(graded))
    assert "All 160 texts are here" in tab.inner_text("#samples") and tab.inner_text("#count") == "80 of 80 prompts"
    for only, (number, verdict) in {
        "wrong": (3, "Wrong: it answers 8"),
        "no answer": (12, "No answer"),
        "loops": (70, "Right: it answers 7"),
        "cut off": (79, "Right: it answers 7"),
    }.items():
        tab.select_option("#only", only)
        assert listed(tab) == [f"doc-{number}"] and "The right answer: 7" in tab.inner_text("#wording")
        assert tab.locator(".verdict").all_inner_texts() == ["Right: it answers 7", verdict]
    tab.select_option("#only", "loops")
    assert tab.locator(".body .loop").all_inner_texts() == ["ab" * 50]
    tab.select_option("#only", "")
    for words, found in {"NEEDLE": ["doc-75"], "question 41": ["doc-41"], "doc-7": ["doc-7"], "hay": []}.items():
        tab.fill("#search", words)
        assert listed(tab) == found
    tab.fill("#search", "needle")
    tab.get_by_label("hasty", exact=True).uncheck()
    assert listed(tab) == []


def test_texts_that_do_not_fit_are_counted_and_the_filters_still_find_them(graded, opened, monkeypatch):
    monkeypatch.setattr(samples, "_FOR_TOKENS", 1_000)
    monkeypatch.setattr(samples, "_FOR_TEXTS", 1_000)
    tab = opened(report(graded))
    has_text = []
    while tab.locator(".body").count() and len(has_text) < 80:
        has_text.append(listed(tab)[len(has_text)])
        tab.press("#next", "Enter")
    said = f"{2 * len(has_text)} of the 160 texts are here: those of the first {len(has_text)} prompts"
    assert f"{said}, up to prompt {has_text[-1]}." in tab.inner_text("#samples")
    tab.select_option("#only", "cut off")
    assert listed(tab) == ["doc-79"] and "This text was left out" in tab.inner_text("#texts")
