import datetime
import json

import pytest

import lm
from tests.tiny import write_gpt2

# Trims its messages, as Llama's and Gemma's do, and uses each extension that transformers gives templates.
TRIMMING = """{{ bos_token }}
{% for message in messages %}
    {% if message.role == 'system' %}{{ {'b': '<é>', 'a': message.content} | tojson }}{% continue %}{% endif %}
[{{ message.role }}]{% generation %}{{ message.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt and tools is none %}[assistant]{{ 'think' if thinking else '' }}{% endif %}"""


def with_template(folder, template):
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|endoftext|>",
        "eos_token": "<|endoftext|>",
    }
    (write_gpt2(folder) / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return lm.Checkpoint(str(folder))


@pytest.mark.parametrize(
    "name", ["trimming", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.hub)]
)
def test_ids_equal_apply_chat_template(transformers, tmp_path, name):
    name = with_template(tmp_path, TRIMMING).name if name == "trimming" else name
    reference, checkpoint = transformers.AutoTokenizer.from_pretrained(name), lm.Checkpoint(name)
    for system in (None, "Be brief."):
        for prefill in ("", "Sure", "The answer is ", "Steps:\n"):
            messages = [{"role": "system", "content": system}] if system else []
            messages.append({"role": "user", "content": "What is {{ 2 + 2 }}? "})
            messages += [{"role": "assistant", "content": prefill}] if prefill else []
            expected = reference.apply_chat_template(
                messages, add_generation_prompt=not prefill, continue_final_message=bool(prefill), thinking=not prefill
            )
            text = checkpoint.chat_template.render(
                "What is {{ 2 + 2 }}? ", system=system, prefill=prefill, options={"thinking": not prefill}
            )
            assert checkpoint.tokenizer.encode(text) == expected.input_ids


THINKING = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    "{{ '<assistant><think>\\n' if add_generation_prompt }}"
)
# As Qwen3's: the last turn of the assistant gets a thought, if need be an empty one.
EMPTY_THOUGHT = (
    "{% for m in messages %}<{{ m.role }}>{{ '\\n<think>\\n\\n</think>\\n\\n' if m.role == 'assistant' }}"
    "{{ m.content }}{% endfor %}{{ '<assistant>\\n' if add_generation_prompt }}"
)
# As Mistral's: the system text stands in the last turn, if that is the user's.
SYSTEM_LAST = (
    "{% for m in messages[1:] %}{% if m.role == 'user' %}[INST] {{ messages[0].content + ' ' if loop.last }}"
    "{{ m.content }}[/INST]{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "prefill", "expected"),
    [
        (THINKING, "So", "<system>S<user>Q<assistant><think>\nSo"),
        (THINKING, "<think>\nSo", "<system>S<user>Q<assistant><think>\nSo"),
        (EMPTY_THOUGHT, "So", "<system>S<user>Q<assistant>\nSo"),
        (EMPTY_THOUGHT, "<think>\nSo", "<system>S<user>Q<assistant>\n<think>\nSo"),
        (SYSTEM_LAST, "So", "[INST] S Q[/INST] So"),
    ],
)
def test_a_prefill_keeps_all_that_the_generation_prompt_has(tmp_path, template, prefill, expected):
    assert with_template(tmp_path, template).chat_template.render("Q", system="S", prefill=prefill) == expected


def test_a_template_sees_the_time_that_it_is_given(tmp_path):
    template = with_template(tmp_path, "{{ strftime_now('%Y') }}").chat_template
    assert template.render("hi", now=datetime.datetime(1999, 1, 1)) == "1999"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("", "has no chat template"),
        ("{% if %}", "is not valid"),
        ("{{ raise_exception('System role not supported') }}", "System role not supported"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_an_unusable_template_is_explained(tmp_path, template, message):
    with pytest.raises(lm.ModelError, match=message):
        with_template(tmp_path, template).chat_template.render("hi", prefill="Sure")
