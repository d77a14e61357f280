"""Nested fields, the order of records, few-shot examples and conversations."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import lm
from experiments import ExperimentError, load_config
from experiments.workflows.study import Study
from tests.experiments.runs import go, write_lines

SUMS = [{"q": {"text": f"{n}+1?"}, "gold": [n + 1, 0], "steps": f"It is {n + 1}.", "text": f"n{n}"} for n in range(40)]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
CHAT += [{"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "2+2?"}]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
)


@pytest.fixture
def arm(study, monkeypatch):
    """It is made without the weights."""
    monkeypatch.delattr(lm.Checkpoint, "load")
    write_lines("sums.jsonl", SUMS)
    write_lines("train.jsonl", SUMS[::-1])

    def prepare(data, *overrides):
        data = json.dumps({"source": "sums.jsonl"} | data)
        return Study.prepare(load_config(study, [f"data={data}", *overrides]), None).arms[0]

    return prepare


def texts(arm):
    return [arm.checkpoint.tokenizer.decode(prompt.tokens) for prompt in arm.prompts]


def test_a_field_is_a_column_or_else_a_path(arm):
    made = arm({"answer": "gold", "limit": 1}, "template='{q.text} {gold[0]}'")
    assert texts(made) == ["0+1? 1"] and made.truths[0].answer == ["1", "0"]
    write_lines("sums.jsonl", [SUMS[0] | {"q.text": "the column"}])
    assert texts(arm({"field": "q.text"})) == ["the column"]


def test_examples_stand_before_the_prompt_in_its_template(arm):
    shots = "few_shot={source: train.jsonl, n: 2, reply: steps}", 'template="Q: {q.text}\\nA:"'
    assert texts(arm({"limit": 1}, *shots)) == ["Q: 39+1?\nA: It is 40.\n\nQ: 38+1?\nA: It is 39.\n\nQ: 0+1?\nA:"]
    overlapping = arm({"limit": 39}, *shots)
    assert overlapping.leaked == 1 and texts(overlapping)[-1] == "Q: 39+1?\nA: It is 40.\n\nQ: 38+1?\nA:"


def test_an_examples_reply_is_by_default_its_first_right_answer(arm):
    made = arm({"field": "q.text", "answer": "gold", "limit": 1}, "few_shot={source: train.jsonl, n: 1}")
    assert texts(made) == ["39+1? 40\n\n0+1?"]


@pytest.mark.parametrize(("template", "expected"), [("{text}\\n{choices}\\n", "n\nA. x\nB. y\nB"), ("{text}:", "n: y")])
def test_an_examples_choice_is_a_letter_where_choices_are_listed(arm, template, expected):
    write_lines("sums.jsonl", [{"text": text, "options": {"text": ["x", "y"]}, "label": 1} for text in "nm"])
    made = arm(
        {"choices": "options.text", "answer": "label"}, "few_shot={source: sums.jsonl, n: 1}", f'template="{template}"'
    )
    assert texts(made)[1] == f"{expected}\n\nm{expected[1:-1].rstrip(' ')}"


@pytest.mark.parametrize(
    "name", ["tiny", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.hub)], ids=["tiny", "smol"]
)
def test_chats_have_the_ids_of_apply_chat_template(arm, transformers, tiny_gpt2, name):
    if name == "tiny":
        (shutil.copytree(tiny_gpt2, Path(name)) / "chat_template.jinja").write_text(TEMPLATE)
    peer = transformers.AutoTokenizer.from_pretrained(name)

    def expected(*messages):
        return peer.apply_chat_template(list(messages), add_generation_prompt=True)["input_ids"]

    chat, shot = (f"model={name}", "chat=true"), "few_shot={source: train.jsonl, n: 1, reply: steps, field: text}"
    example = {"role": "user", "content": "n39"}, {"role": "assistant", "content": "It is 40."}
    assert arm({}, *chat, shot, "system=Be brief.").prompts[0].tokens == expected(
        CHAT[0], *example, CHAT[1] | {"content": "n0"}
    )
    pd.DataFrame({"messages": [CHAT]}).to_parquet("chat.parquet")
    data = {"source": "chat.parquet", "field": "messages"}
    assert arm(data, *chat).prompts[0].tokens == expected(*CHAT)
    assert arm(data, *chat, shot).prompts[0].tokens == expected(CHAT[0], *example, *CHAT[1:])


def test_a_shuffle_keeps_positions_as_ids_and_a_higher_limit_only_adds(arm):
    def taken(limit, seed=0):
        made = arm({"limit": limit, "shuffle": seed})
        assert texts(made) == [f"n{prompt.prompt_id}" for prompt in made.prompts]
        return {prompt.prompt_id for prompt in made.prompts}

    assert taken(3) < taken(8) < taken(None) == set(range(40))
    assert taken(8) not in (set(range(8)), taken(8, seed=1))
    write_lines("sums.jsonl", [{"text": f"n{n}" if n % 300 == 7 else ""} for n in range(900)])
    assert taken(3) == {7, 307, 607}


def test_a_shuffled_run_can_grow_and_shrink(study):
    assert [go("data.shuffle=1", f"data.limit={limit}", "strategies=greedy").new_rows for limit in (3, 5, 2)] == [
        3,
        2,
        0,
    ]


def test_lines_of_references_stay_with_their_source_lines_across_a_blank_one(arm):
    Path("source.en").write_text("one\n\nthree\n\n")
    Path("a.de").write_text("eins\nzwei\ndrei\n")
    made = arm({"source": "source.en", "format": "text", "reference_files": ["a.de"], "shuffle": 3})
    assert texts(made) == ["one", "three"] and [made.truths[n].reference for n in (0, 1)] == [["eins"], ["drei"]]


@pytest.mark.parametrize(
    ("data", "overrides", "message"),
    [
        ({"field": "q.txt"}, [], "line 1 has no column 'q.txt', and no such path"),
        ({"answer": "label"}, [], "no column 'label'"),
        ({"field": "length(gold[0])"}, [], "cannot be evaluated"),
        ({}, ["template='{text} {hint}'"], "no column 'hint'"),
        ({}, ["template='{text} {choices}'"], "no column 'choices'"),
        ({}, ["metrics=bleu"], "no column 'reference'"),
        ({"choices": "text", "answer": "gold"}, [], "must be a list of choices"),
        ({"reference_files": "docs.jsonl", "limit": 2}, [], r"docs.jsonl have 9 lines, and .*sums.jsonl has 40"),
        ({"answer": "[gold[0], 'Paris']"}, [], "the right answers are ambiguous: '1' .*line 1"),
        ({}, ["few_shot={source: train.jsonl, n: 41, reply: steps}"], "n is 41, and .* has 40"),
        ({}, ["few_shot={source: train.jsonl, n: 1}"], "few_shot.reply must name"),
        ({}, ["few_shot={source: train.jsonl, n: 1, reply: why}"], "train.jsonl, line 1 has no column 'why'"),
        ({"source": "chat.jsonl", "field": "m"}, [], "needs chat: true"),
        ({"source": "chat.jsonl", "field": "m[:-1]"}, ["chat=true"], "ends with the assistant's turn"),
        ({"source": "chat.jsonl", "field": "m"}, ["chat=true", "system=Hi"], "and so has the config"),
    ],
)
def test_what_cannot_be_worded_or_judged_is_refused_by_name(arm, data, overrides, message):
    write_lines("chat.jsonl", [{"m": CHAT}])
    with pytest.raises(ExperimentError, match=message):
        arm(data, *overrides)
