import json
import re
from pathlib import Path

import pandas as pd
import pytest
import tokenizers

from experiments import ExperimentError, load_config
from tests.experiments.runs import go, rows
from tests.tiny import EOS, byte_tokenizer, write_gpt2

QUESTIONS = ["data.source=questions.csv", "data.prompt_tokens=null", "strategies=greedy"]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}"
    "{{ '<assistant>' if add_generation_prompt }}"
)


@pytest.fixture(autouse=True)
def questions(study):
    Path("questions.csv").write_text("Question;hint\nWhy {not}?;007\nHow?;NA\n")


@pytest.fixture
def chat_model():
    """Its tokenizer adds a start token, and its template writes one too."""
    folder, tokenizer = write_gpt2(Path("chat")), byte_tokenizer()
    start = "<|endoftext|>"
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"{start} $A", special_tokens=[(start, EOS)])
    tokenizer.save("chat/tokenizer.json")
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": {"content": start}, "chat_template": CHAT}))
    return folder


def first_prompts(folder="out"):
    prompts = pd.read_parquet(f"{folder}/prompts.parquet").query("prompt_id == 0")
    return dict(zip(prompts.variant, prompts.prompt, strict=True))


def test_templates_and_prefills_are_sweep_axes(decodelab):
    axes = ["template={direct: 'Q: {question}', hinted: '{{{hint}}} {question}'}", "prefill=['', ' A:']"]
    result = decodelab("run", "study.yaml", "--out", "out", *(f"--set={o}" for o in QUESTIONS + axes))
    expected = {
        "direct": "Q: Why {not}?",
        "direct + prefill(' A:')": "Q: Why {not}? A:",
        "hinted": "{007} Why {not}?",
        "hinted + prefill(' A:')": "{007} Why {not}? A:",
    }
    assert first_prompts() == expected
    assert rows().variant.value_counts().to_dict() == dict.fromkeys(expected, 2)
    assert pd.read_csv("out/metrics.csv").variant.unique().tolist() == list(expected)
    assert all(name in result.stdout for name in expected)


def test_a_new_variant_extends_a_run_and_an_edited_one_is_refused_even_after_an_absence():
    go(*QUESTIONS, "template={a: '{question}'}")
    assert go(*QUESTIONS, "template={b: '{hint}'}").metrics.variant.unique().tolist() == ["b"]
    assert go(*QUESTIONS, "template={c: '{hint}!', b: '{hint}', a: '{question}'}").new_rows == 2
    go(*QUESTIONS, "template={b: '{hint}'}")
    with pytest.raises(ExperimentError, match=", a: the prompt of record 0 has changed"):
        go(*QUESTIONS, "template={a: '{question}!'}")


def test_chat_has_one_start_token_and_a_prefill_opens_the_reply(chat_model):
    chat = [*QUESTIONS, "data.field=question", "model=chat", "chat=true", "prefill={open: '', prefilled: Sure}"]
    go(*chat, "system=Hush")
    opening = "<|endoftext|><system>Hush</><user>Why {not}?</><assistant>"
    assert first_prompts() == {"open": opening, "prefilled": opening + "Sure"}
    with pytest.raises(ExperimentError, match="system was 'Hush', now 'Shout'"):
        go(*chat, "system=Shout")


def test_a_cut_document_goes_into_the_template_and_keeps_its_human_continuation(chat_model):
    go("model=chat", "template={go: 'Go on: {text}'}", "strategies=greedy")
    assert first_prompts() == {"go": "<|endoftext|>Go on: Document 0 s"}
    assert rows().query("strategy == 'human'").text.iloc[0] == "ays that 0"


def test_a_template_that_writes_the_time_does_not_stop_a_run_from_resuming(chat_model):
    (chat_model / "chat_template.jinja").write_text("{{ strftime_now('%S.%f') }}{{ messages[0].content }}")
    go("model=chat", "chat=true", "strategies=greedy")
    assert go("model=chat", "chat=true", "strategies=greedy").new_rows == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["chat=true"], "has no chat template"),
        (["system=Hush"], "need chat: true"),
        (["template='{{text}}'"], "must name one or more"),
        (["template='{text'"], "a literal brace"),
        (["template={text}"], "Put quotes around"),
        (["template='{text.__class__}'", "data.prompt_tokens=null"], "has no column 'text.__class__'"),
        (["template='{title}'"], "which a template lacks"),
        (["prefill=Sure", "data.prompt_tokens=0"], "leaves no text"),
        (["revision=v1"], "applies only to a Hub model"),
        (["revision=v1", "model=[a/b, c/d]"], "pins one model"),
    ],
)
def test_a_mistake_is_explained(decodelab, overrides, message):
    result = decodelab("run", "study.yaml", *(f"--set={override}" for override in overrides))
    assert result.exit_code == 2 and message in result.stderr


def test_long_texts_that_start_alike_get_short_distinct_names():
    shots = "Q: one? A: two. " * 9
    names = [v.name for v in load_config("study.yaml", [f"template=['{shots}{{text}}', '{shots}{{text}}!']"]).variants]
    assert len(set(names)) == 2
    assert all(re.fullmatch(r"template\('Q: one.{26}'\.\.\. \w{8}\)", name) for name in names)
