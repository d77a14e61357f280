import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import tokenizers
import yaml
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from analysis.code.sandbox import Sandbox
from decoding.paging.scheduler import Scheduler
from experiments.cli import app
from lm.files.tokenizer import Tokenizer
from tests.experiments.runs import DOCUMENTS
from tests.tiny import write_gpt2

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
jax.config.update("jax_numpy_rank_promotion", "raise")

# Tracing makes many short-lived objects. At Python's own thresholds, looking for cycles takes a seventh of the time.
gc.set_threshold(100_000, 20, 100)


# Tiny models spend their time compiling, which takes a quarter as long without LLVM's optimisations.
QUICK = ("backend_optimization_level=0", "cpu_use_fusion_emitters=false", "cpu_parallel_codegen_split_count=1")


def pytest_configure():
    """Workers and subprocesses inherit them. XLA aborts on one that it no longer knows, so they are tried first."""
    if "XLA_FLAGS" not in os.environ:
        flags = " ".join(f"--xla_{flag}" for flag in QUICK)
        command, trial = [sys.executable, "-c", "import jax; jax.devices('cpu')"], os.environ | {"XLA_FLAGS": flags}
        os.environ["XLA_FLAGS"] = "" if subprocess.run(command, env=trial, capture_output=True).returncode else flags


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data that `docs/development.md` describes."""
    folder = Path(os.environ.get("DECODELAB_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "expected.json").exists():
        pytest.skip("the public reference data is absent: set DECODELAB_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def sandbox():
    if not shutil.which("bwrap"):
        pytest.skip("a model's code runs only in a sandbox: install bubblewrap")
    return Sandbox(seconds=2)


@pytest.fixture(scope="session")
def transformers():
    torch = pytest.importorskip("torch", reason="parity tests need the peers extra")
    torch.set_num_threads(1)  # its threads spin while they wait, which starves the other test workers
    return pytest.importorskip("transformers", reason="parity tests need the peers extra")


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return write_gpt2(tmp_path_factory.mktemp("tiny-gpt2"))


@pytest.fixture(scope="session")
def fallback_tokenizer(tmp_path_factory):
    """With words that hold a stop string's start or end, and byte tokens as Llama and Gemma have."""
    tokens = ["a", "ab", "ba", "b c", "<0xE4>", "<0xBD>", "<0xA0>"]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(tokens, range(7), strict=True)), "a"))
    backend.decoder = tokenizers.decoders.Sequence([tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()])
    backend.save(str(path := tmp_path_factory.mktemp("fallback") / "tokenizer.json"))
    return Tokenizer(path)


@pytest.fixture
def study(tmp_path, tiny_gpt2, monkeypatch):
    """A config on the tiny model, in the working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    config = {
        "model": str(tiny_gpt2),
        "data": {"source": "docs.jsonl", "prompt_tokens": 12, "limit": 7},
        "max_new_tokens": 10,
        "batch_size": 12,
        "dtype": "float32",
        "strategies": ["greedy", "top_p([0.8, 0.95])"],
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    return tmp_path / "study.yaml"


@pytest.fixture
def compilations():
    """The names of the functions that XLA compiles during a test."""
    names = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def pose_as(monkeypatch):
    """Take another backend's code paths. JAX would reuse their traces, which round differently, in later tests."""

    own = jax.default_backend()

    def pose(backend):
        if backend != jax.default_backend():
            monkeypatch.setattr(jax, "default_backend", lambda: backend)
            jax.clear_caches()

    yield pose
    pose(own)


@pytest.fixture
def small_pages(monkeypatch):
    """Of 4 slots, so that short texts have many."""
    for name in ("page_size_for", "page_size_on_cpu"):
        monkeypatch.setattr(f"decoding.engine.plan.{name}", lambda *_: 4)
    monkeypatch.setattr("decoding.paging.shapes.PASS_SLOTS", 16)


@pytest.fixture
def watched_calls(monkeypatch):
    """For each of the engine's calls, the texts that go through the model."""
    calls, next_call = [], Scheduler.next_call

    def watched(scheduler):
        if call := next_call(scheduler):
            calls.append([tuple(sequence.tokens) for stream in call.streams for sequence in stream.sequences])
        return call

    monkeypatch.setattr(Scheduler, "next_call", watched)
    return calls


@pytest.fixture
def decodelab():
    def invoke(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return invoke


@pytest.fixture(autouse=True)
def empty_figure_files(request, monkeypatch):
    """PDF and PNG take most of a report's time."""
    if not request.node.get_closest_marker("figure_files"):
        monkeypatch.setattr("analysis.figures.style.files", lambda figure: {"pdf": b"", "png": b""})


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One for all workers and their subprocesses, and never the user's."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "xla"
    for name, value in {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
