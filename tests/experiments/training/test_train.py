import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import yaml

import lm
from experiments import ExperimentError, export, load_train_config, train
from experiments.training.corpus import Windows
from lm.attention import sequences
from lm.model.parameters import parameters
from lm.training import optimizer
from tests.experiments.runs import DOCUMENTS, go
from tests.lm.parity import assert_matches
from tests.tiny import EOS, write_gpt2

CONFIG = {
    "data": {"source": "docs.jsonl"},
    "architecture": {"layers": 1, "width": 16, "heads": 2, "kv_heads": 1},
    "vocab_size": 280,
    "context": 32,
    "batch_size": 4,
    "steps": 40,
    "learning_rate": 0.02,
    "checkpoint_every": 10,
}
FINE_TUNE = ["architecture=null", "vocab_size=null", "model=base"]


@pytest.fixture(autouse=True)
def config(study):
    Path("train.yaml").write_text(yaml.safe_dump(CONFIG))


def learn(*overrides, out="model"):
    return train(load_train_config("train.yaml", overrides), out, quiet=True).log


def weights(folder):
    return jax.device_get(parameters(lm.Checkpoint(folder).load("float32")))


def steps(folder="model"):
    return sorted(int(path.name) for path in Path(folder, "checkpoints").iterdir())


def test_training_learns_logs_its_schedule_and_any_kept_step_is_a_model(decodelab):
    result = decodelab("train", "train.yaml", "--out", "model", "--set", "keep=3", "--set", "warmup=0.1")
    log = pd.read_csv("model/log.csv")
    assert result.exit_code == 0 and f"{log.validation_loss.iloc[-1]:.3f}" in result.stdout
    assert log.step.tolist() == list(range(41)) and steps() == [20, 30, 40]
    assert log.validation_loss[0] == pytest.approx(math.log(280), abs=0.05)
    assert log.validation_loss[40] < 0.7 * log.validation_loss[0]
    np.testing.assert_allclose(log.learning_rate[[1, 4, 22, 40]], [0.005, 0.02, 0.011, 0.002], rtol=1e-5)

    metrics = go("model=[model/checkpoints/20, model/checkpoints/40, model]", "data.prompt_tokens=4").metrics
    early, late, latest = metrics.query("strategy == 'human' and metric == 'perplexity'").value
    assert early > late == latest


def test_validation_loss_is_the_total_over_all_tokens_of_the_validation_text():
    write_gpt2(Path("base"))
    Path("held.txt").write_text("\n".join(DOCUMENTS[:3]))
    log = learn(*FINE_TUNE, "validation.source=held.txt", "steps=2")
    base = lm.Checkpoint("base")
    stream = [EOS, *(token for text in DOCUMENTS[:3] for token in [*base.tokenizer.encode(text), EOS])]
    starts = range(0, len(stream) - 1, 32)
    scores = lm.score(base.load(), [stream[s : s + 1] for s in starts], [stream[s + 1 : s + 33] for s in starts])
    assert log.validation_loss[0] == pytest.approx(-np.concatenate([s.logprobs for s in scores]).mean(), rel=1e-5)
    assert log.validation_loss[2] < log.validation_loss[0]


def test_accumulation_equals_one_large_batch():
    whole, parts = learn("steps=5"), learn("steps=5", "batch_size=2", "accumulation=2", out="parts")
    pd.testing.assert_frame_equal(whole, parts, rtol=1e-3)


def test_the_loss_in_pieces_and_attention_in_blocks_train_alike(monkeypatch, request):
    whole = learn("steps=5")
    monkeypatch.setattr(optimizer, "_LOGITS_AT_ONCE", 280 * 4 * 7)
    monkeypatch.setattr(sequences, "_ONE_BLOCK", 12)
    monkeypatch.setattr(sequences, "_BLOCK", 12)
    jax.clear_caches()
    request.addfinalizer(jax.clear_caches)
    pd.testing.assert_frame_equal(learn("steps=5", out="pieces"), whole, rtol=1e-4)


def test_a_step_is_adamw_on_the_clipped_gradient():
    """Clipped to nothing, the gradient is lost in Adam's epsilon, and only the decay of matrices is left."""
    learn("steps=1", "clip_norm=1e-20", "decay_to=1", "weight_decay=5")
    before, after = weights("model/checkpoints/0"), weights("model")
    for name, weight in before.items():
        np.testing.assert_allclose(after[name], weight * (0.9 if weight.ndim > 1 else 1), atol=1e-7)


def test_an_epoch_visits_every_window_once():
    windows = Windows(np.arange(8 * 32 + 1, dtype=np.int32), load_train_config("train.yaml"))
    first, second = ([*windows.batch(s)[0, :, 0], *windows.batch(s + 1)[0, :, 0]] for s in (1, 3))
    assert sorted(first) == sorted(second) == list(range(0, 256, 32)) and first != second


def test_killed_and_resumed_training_ends_with_the_same_weights():
    longer = ["steps=120", "checkpoint_every=15"]
    command = [sys.executable, "-m", "experiments", "train", "train.yaml", "--out", "killed"]
    with subprocess.Popen(command + [f"--set={o}" for o in longer], stderr=subprocess.DEVNULL) as process:
        while not list(Path("killed/checkpoints").glob("45*")) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("killed/checkpoints/120").exists()
    pd.testing.assert_frame_equal(learn(*longer, out="killed"), learn(*longer), check_exact=True)
    jax.tree.map(np.testing.assert_array_equal, weights("killed"), weights("model"))
    assert steps("killed") == steps()


@pytest.mark.slow
def test_training_on_four_devices_equals_one_and_its_checkpoint_loads_on_one():
    command = [sys.executable, "-m", "experiments", "train", "train.yaml", "--out=model", "--set=weight_shards=2"]
    heads = "architecture={layers: 1, width: 16, heads: 4, kv_heads: 2}"  # so that they are split too
    subprocess.run([*command, f"--set={heads}"], env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    alone = learn(heads, out="alone")
    pd.testing.assert_frame_equal(pd.read_csv("model/log.csv"), alone, rtol=0.01)
    assert weights("model")["embedding.weight"].shape == (280, 16)
    np.testing.assert_allclose(*(weights(own)["blocks.0.qkv.weight"] for own in ("model", "alone")), atol=0.01)


def test_a_nan_loss_stops_training_and_the_last_good_checkpoint_survives(decodelab):
    result = decodelab("train", "train.yaml", "--out", "model", "--set=learning_rate=1e6", "--set=checkpoint_every=1")
    assert result.exit_code == 2 and "training diverged" in result.stderr
    assert f"The last good checkpoint is model/checkpoints/{steps()[-1]}." in result.stderr
    assert 0 < steps()[-1] < 40 and all(np.isfinite(weight).all() for weight in weights("model").values())


def test_another_config_or_text_is_refused_and_a_finished_run_is_left_alone():
    log = learn()
    with pytest.raises(ExperimentError, match=r"learning_rate was 0\.02, now 0\.01"):
        learn("learning_rate=0.01")
    with pytest.raises(ExperimentError, match="training text was"):
        learn("data.limit=5")
    pd.testing.assert_frame_equal(train(load_train_config("model/config.yaml"), "model", quiet=True).log, log)


@pytest.mark.parametrize("edit", [lambda lines: lines[::-1], lambda lines: [lines[0].replace("0", "1"), *lines[1:]]])
def test_a_run_is_not_resumed_on_a_file_that_was_edited(edit):
    write_gpt2(Path("base"))
    learn(*FINE_TUNE, "steps=2", "checkpoint_every=1")
    shutil.rmtree("model/checkpoints/2")
    Path("docs.jsonl").write_text("".join(edit(Path("docs.jsonl").read_text().splitlines(True))))
    with pytest.raises(ExperimentError, match="training text was"):
        learn(*FINE_TUNE, "steps=2", "checkpoint_every=1")


def test_a_damaged_or_newer_checkpoint_is_explained():
    learn()
    for path in Path("model/checkpoints/40/weights").rglob("*"):
        if path.is_file() and path.stat().st_size > 4000:
            path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(lm.ModelError, match="checkpoints/40 is damaged"):
        weights("model")
    Path("model/training.json").write_text('{"format": 2}')
    with pytest.raises(lm.ModelError, match="has format 2"):
        weights("model/checkpoints/30")


@pytest.mark.parametrize(
    "overrides", [[], ["architecture={family: gpt2, width: 16}", "vocab_size=null", "tokenizer=base", "dtype=bfloat16"]]
)
def test_an_exported_model_gives_the_same_logits_in_transformers(transformers, overrides):
    write_gpt2(Path("base"))
    learn(*overrides)
    export("model", "exported")
    checkpoint = lm.Checkpoint("model")
    prompts = [checkpoint.tokenizer.encode(text) for text in ("Doc", "ünseen text")]
    assert transformers.AutoTokenizer.from_pretrained("exported")(["Doc", "ünseen text"]).input_ids == prompts
    reference = transformers.AutoModelForCausalLM.from_pretrained("exported")
    assert_matches(checkpoint, reference, prompts, new_tokens=12, tolerance=1e-4)


def test_an_export_names_float32_and_never_overwrites(decodelab):
    write_gpt2(Path("base"), torch_dtype="bfloat16")
    learn(*FINE_TUNE, "steps=2")
    assert decodelab("export", "model", "--out", "exported").exit_code == 0
    jax.tree.map(np.testing.assert_array_equal, weights("exported"), weights("model"))
    config = json.loads(Path("exported/config.json").read_text())
    assert config["dtype"] == "float32" and "torch_dtype" not in config
    assert "is not empty" in decodelab("export", "model", "--out", "exported").stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=base"], "fine-tuning takes architecture and vocab_size from the model"),
        (["tokenizer=base"], "either it or tokenizer"),
        (["architecture.heads=3"], "multiple of heads"),
        (["step=3"], "Did you mean 'steps'?"),
        (["context=5000"], "a window needs 5001"),
        (["data.limit=1"], "Set validation.source"),
        ([*FINE_TUNE, "context=200"], "context is 200, but"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(decodelab, overrides, message):
    write_gpt2(Path("base"))
    result = decodelab("train", "train.yaml", "--out", "model", *(f"--set={override}" for override in overrides))
    assert result.exit_code == 2 and message in result.stderr
    assert not Path("model").exists()
