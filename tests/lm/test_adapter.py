"""LoRA adapters that PEFT wrote, against PEFT's own model, which does not merge them."""

import json
import shutil

import numpy as np
import pytest

import experiments
import lm
from lm.export import write_model
from tests.lm.parity import SMALL, reference_logprobs, write_reference

PROMPT, TEXT = [3, 9], list(range(40, 52))
GPT2 = {"vocab_size": 260, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, "eos_token_id": 256}
TIED = SMALL | {"tie_word_embeddings": True}
CASES = {
    "rank-stabilised": ("llama", SMALL, {"use_rslora": True, "target_modules": "all-linear"}),
    "patterns": ("llama", SMALL, {"rank_pattern": {"1.self_attn.q_proj": 2}, "alpha_pattern": {"v_proj": 3}}),
    "transposed": ("gpt2", GPT2, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "bias": "all"}),
    "by-head": ("gpt_neox", SMALL, {}),
    "fused": ("phi3", SMALL | {"pad_token_id": 0}, {"target_modules": ["qkv_proj", "gate_up_proj"]}),
    "tied-embedding": ("llama", TIED, {"target_modules": ["embed_tokens", "q_proj"]}),
    "tied-head": ("llama", TIED, {"modules_to_save": ["lm_head", "norm"]}),
}


@pytest.fixture
def adapt(transformers, tmp_path):
    peft, torch = pytest.importorskip("peft"), pytest.importorskip("torch")

    def write(model_type, settings, options):
        write_reference(transformers, tmp_path / "base", model_type, settings)
        base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
        model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=10, **options)).eval()
        for weight in model.parameters():
            weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
        model.save_pretrained(tmp_path / "adapter")
        return model

    return write


def logprobs(folder):
    return lm.score(lm.Checkpoint(str(folder)).load("float32"), [PROMPT], [TEXT])[0].logprobs


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_an_adapter_matches_peft_alone_beside_its_base_and_exported(adapt, tmp_path, case):
    expected = reference_logprobs(adapt(*CASES[case]), PROMPT, TEXT)[np.arange(len(TEXT)), TEXT]
    assert np.abs(logprobs(tmp_path / "base") - expected).max() > 0.05
    np.testing.assert_allclose(logprobs(tmp_path / "adapter"), expected, atol=1e-4)
    write_model(lm.Checkpoint(str(tmp_path / "adapter")), tmp_path / "merged")
    shutil.copytree(tmp_path / "adapter", (tmp_path / "base").rename(tmp_path / "both"), dirs_exist_ok=True)
    for folder in ("merged", "both"):
        np.testing.assert_allclose(logprobs(tmp_path / folder), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"use_dora": True}, "use_dora = True is not supported"),
        ({"an_option_of_next_year": 3}, "an_option_of_next_year"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights = 'pissa'"),
        ({"peft_type": "IA3"}, "peft_type = 'IA3'"),
        ({"r": 5}, r"lora_A.weight' has shape \(4, 32\)"),
        ({"base_model_name_or_path": "/moved/away/base"}, "base_model_name_or_path: model '/moved/away/base'"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(adapt, tmp_path, values, message):
    adapt("llama", SMALL, {})
    edit(tmp_path / "adapter" / "adapter_config.json", **values)
    with pytest.raises(lm.ModelError, match=message):
        logprobs(tmp_path / "adapter")


def test_a_run_records_the_base_and_notices_another_scale(adapt, study, tmp_path):
    adapt("gpt2", GPT2, {"fan_in_fan_out": True})
    config = experiments.load_config(study, ["model=adapter", "strategies=greedy", "metrics=[length]"])
    experiments.run(config, "out", report=False, quiet=True)
    model = json.loads((tmp_path / "out" / "manifest.json").read_text())["models"]["adapter"]
    assert model["base"] == {"model": str(tmp_path / "base"), "commit": None}
    edit(tmp_path / "adapter" / "adapter_config.json", lora_alpha=20)
    with pytest.raises(experiments.ExperimentError, match="adapter: weights was"):
        experiments.run(config, "out", report=False, quiet=True)


def test_an_adapters_own_tokenizer_takes_nothing_from_its_base(adapt, tmp_path):
    adapt("llama", SMALL, {})
    shutil.copy(tmp_path / "base/tokenizer.json", tmp_path / "adapter")
    (tmp_path / "adapter/tokenizer_config.json").write_text(json.dumps({"chat_template": "the adapter's"}))
    (tmp_path / "base/chat_template.jinja").write_text("the base's")
    (tmp_path / "base/added_tokens.json").write_text(json.dumps({"<of the base>": 257}))
    checkpoint = lm.Checkpoint(str(tmp_path / "adapter"))
    assert checkpoint.chat_template.render("Hi") == "the adapter's"
    assert checkpoint.tokenizer.backend.token_to_id("<of the base>") is None
