"""Choices by likelihood and `human_kept`, against a few lines on transformers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments import ExperimentError, score
from experiments.measuring import forced_scores
from tests.experiments.runs import DOCUMENTS, go, write_lines
from tests.tiny import byte_tokenizer

QUESTIONS = [{"text": f"Q{n}:", "choices": ["a", "xyz", "q r", "."], "answer": n % 4} for n in range(12)]
CHOOSING = ["data={source: mc.jsonl, choices: choices, answer: answer}"]


@pytest.fixture
def logprobs(transformers, tiny_gpt2):
    """Of each token of a text after a prompt, under a temperature and top-p."""
    import torch

    model, encode = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2).eval(), byte_tokenizer().encode

    def of(prompt, text, temperature=1.0, p=1.0):
        ids, count = torch.tensor(encode(prompt + text).ids), len(encode(text).ids)
        logits = model(ids[None]).logits[0, -count - 1 : -1].detach() / temperature
        logits = transformers.TopPLogitsWarper(p)(None, logits) if p < 1 else logits
        return logits.log_softmax(-1)[range(count), ids[-count:]].numpy()

    return of


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_choices_by_likelihood(study, logprobs, pose_as, backend):
    pose_as(backend)
    write_lines("mc.jsonl", QUESTIONS)
    cells = {"sample": (1, 1), "temperature(5.0)": (5, 1), "temperature(9.0) | top_p(0.9)": (9, 0.9)}
    result = go(*CHOOSING, f"strategies={[*cells, 'beam(2)']}", "max_new_tokens=5000")
    assert result.new_rows == 0 and not list(result.folder.glob("generations/*"))
    ours, rows = result.metrics.set_index(["strategy", "metric"]), pd.read_parquet("out/text_metrics.parquet")
    for label, rules in cells.items():
        totals = np.array([[logprobs(q["text"], f" {c}", *rules).sum() for c in q["choices"]] for q in QUESTIONS])
        for metric, scores in (("choice_accuracy", totals), ("choice_accuracy_norm", totals / [1, 3, 3, 1])):
            right = (scores.argmax(axis=1) == np.arange(12) % 4) & np.isfinite(scores).any(axis=1)
            assert rows[rows.strategy == label][metric].tolist() == right.tolist()
            assert ours.value[label, metric] == pytest.approx(right.mean())
        picked = [("ABCD"[of.argmax()] if np.isfinite(of).any() else "-") for of in totals]
        assert rows[rows.strategy == label].given_answer.fillna("-").tolist() == picked
    assert ours.value["beam(2)"].isna().all() and "chain of rules" in ours.note["beam(2)"].iloc[0]


@pytest.mark.parametrize(("template", "gap"), [("{text} ", " "), ("{text}\n", "")])
def test_one_space_stands_before_a_choice_unless_it_starts_a_line(study, logprobs, template, gap):
    write_lines("mc.jsonl", QUESTIONS)
    go(*CHOOSING, "strategies=[sample]", f"template={json.dumps(template)}")
    (stored,) = Path("out/scores").glob("*/logprobs/*.parquet")
    prompts = [(template.format(**question).rstrip(" "), question["choices"]) for question in QUESTIONS]
    expected = sorted(logprobs(prompt, gap + choice).sum() for prompt, choices in prompts for choice in choices)
    assert sorted(pd.read_parquet(stored).logprobs.map(sum)) == pytest.approx(expected, rel=1e-4)


def test_dola_ranks_choices_by_the_contrast_and_cuts_none(study, transformers, tiny_gpt2):
    import torch

    model, encode = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2).eval(), byte_tokenizer().encode

    def contrast(question, choice):
        ids = encode(f" {choice}").ids
        output = model(torch.tensor([encode(question["text"]).ids + ids]), output_hidden_states=True)
        gains = output.logits.log_softmax(-1) - model.lm_head(output.hidden_states[1]).log_softmax(-1)
        return gains[0, -len(ids) - 1 : -1][range(len(ids)), ids].sum().item()

    write_lines("mc.jsonl", QUESTIONS)
    go(*CHOOSING, "strategies=['dola((1,), alpha=0.9)']")
    (stored,) = Path("out/scores").glob("*/forced-*/*.parquet")
    expected = np.array([[contrast(question, choice) for choice in question["choices"]] for question in QUESTIONS])
    assert sorted(pd.read_parquet(stored).scores.map(sum)) == pytest.approx(sorted(expected.ravel()), abs=1e-3)
    assert pd.read_parquet("out/text_metrics.parquet").given_answer.tolist() == ["ABCD"[n] for n in expected.argmax(1)]


def test_a_cell_that_is_added_forces_only_its_own_choices(study, monkeypatch):
    write_lines("mc.jsonl", QUESTIONS)
    go(*CHOOSING, "strategies=['temperature([2.0, 3.0])']")
    forced, force = [], forced_scores.force_texts
    monkeypatch.setattr(forced_scores, "force_texts", lambda *given: forced.append(given[2]) or force(*given))
    grown = go(*CHOOSING, "strategies=['temperature([0.5, 2.0, 3.0, 4.0])']").metrics
    assert [[cell.label for cell in cells] for cells in forced] == [["temperature(0.5)", "temperature(4.0)"]]
    pd.testing.assert_frame_equal(
        grown, go(*CHOOSING, "strategies=['temperature([0.5, 2.0, 3.0, 4.0])']", out="b").metrics
    )


def test_the_grader_follows_from_the_answers_beyond_the_limit_too(study):
    write_lines("q.jsonl", [{"text": "Q", "answer": answer} for answer in ("1", "2", r"\sqrt{2}")])
    go("data={source: q.jsonl, answer: answer, limit: 1}", "strategies=[greedy]", "metrics=[accuracy]")
    assert json.loads(Path("out/manifest.json").read_text())["measuring"]["grader"] == "math"


def test_choices_under_guidance_read_the_other_context(study, transformers, tiny_gpt2):
    import torch

    model, encode = transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2).eval(), byte_tokenizer().encode

    def guided(question, choice):
        ids = encode(f" {choice}").ids
        own, other = (
            model(torch.tensor([encode(question[key]).ids + ids])).logits[0, -len(ids) - 1 : -1].log_softmax(-1)
            for key in ("text", "hint")
        )
        return (other + 9 * (own - other)).log_softmax(-1)[range(len(ids)), ids].sum().item()

    questions = [q | {"choices": ["ab", "xy", "qr", ".."], "hint": "z" * (n + 1)} for n, q in enumerate(QUESTIONS)]
    write_lines("mc.jsonl", questions)
    go(*CHOOSING, "strategies=[\"guidance(9, '{hint}')\"]", "metrics=choice_accuracy")
    picked = ["ABCD"[np.argmax([guided(q, choice) for choice in q["choices"]])] for q in questions]
    assert pd.read_parquet("out/text_metrics.parquet").given_answer.tolist() == picked and len(set(picked)) > 1


def test_rules_that_cut_every_choice_choose_none(study):
    write_lines("mc.jsonl", QUESTIONS)
    (row,) = go(*CHOOSING, "strategies=greedy", "metrics=choice_accuracy").metrics.itertuples()
    assert row.value == 0 and "12 of 12 prompts have every choice cut" in row.note


def test_human_kept_with_generated_text_without_it_and_under_score(study, logprobs, tiny_gpt2):
    pairs = [(document[:12], document[12:22]) for document in DOCUMENTS[:7]]
    expected = [np.isfinite([logprobs(*pair, p=p) for pair in pairs]).mean() for p in (0.8, 0.95)]
    assert 0 < expected[0] < expected[1] < 1
    alone, beside = go("metrics=human_kept").metrics, go("metrics=[human_kept, length]", "samples=2", out="b").metrics
    assert alone.value.tolist()[1:] == pytest.approx(expected)
    columns = ["value", "ci_low", "ci_high", "n"]
    np.testing.assert_allclose(beside.query("metric == 'human_kept'")[columns][1:], alone[columns])

    write_lines("human.jsonl", ({"prompt": prompt, "text": text} for prompt, text in pairs))
    write_lines("x.jsonl", ({"prompt": prompt, "strategy": f"top_p({p})"} for p in (0.8, 0.95) for prompt, _ in pairs))
    scored = score("x.jsonl", tiny_gpt2, "c", reference="human.jsonl", metrics="human_kept", quiet=True).metrics
    assert scored.value.tolist() == pytest.approx(expected)


def test_score_chooses_as_a_run_does(study, tiny_gpt2):
    write_lines("mc.jsonl", QUESTIONS)
    write_lines("x.jsonl", ({"prompt": q["text"], "choices": q["choices"], "answer": q["answer"]} for q in QUESTIONS))
    options = {"metrics": ["choice_accuracy", "choice_accuracy_norm"], "report": False, "quiet": True}
    pd.testing.assert_frame_equal(
        score("x.jsonl", tiny_gpt2, "b", **options).metrics, go(*CHOOSING, "strategies=sample").metrics
    )
    with pytest.raises(ExperimentError, match="no strategy's name is one: mc"):
        score("mc.jsonl", tiny_gpt2, "c", **options)
