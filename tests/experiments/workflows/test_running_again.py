"""A researcher's loop: edit, run, look, edit. After each step the table is that of a fresh run."""

import itertools
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import jax.numpy as jnp
import pandas as pd
import pyarrow.parquet as pq
import pytest

from analysis import TextMetric, compare, report, table
from decoding import Rule, Term, keep, top_p
from experiments import Config, ExperimentError, load_config, load_run, run
from tests.experiments.runs import KEY, contents, go, rows
from tests.tiny import gpt2_tensors, write_gpt2

PLUGIN = """
from decoding import Rule, keep

SCALE = 1.0

class Within(Rule):
    nats: float

    def __call__(self, logits):
        return keep(logits, logits >= logits.max() - SCALE * self.nats)

class Halve(Rule):
    def __call__(self, logits):
        return logits / 2
"""
METRICS = "metrics=[perplexity, self_bleu2, length, eos_rate, kept_size, rep_2]"


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def as_if_fresh(*overrides, redo=()):
    """Run into `out`, hold the table against a fresh run's, and return how many rows were made."""
    config = load_config("study.yaml", [METRICS, *overrides])
    again = run(config, "out", report=False, quiet=True, redo=redo)
    with tempfile.TemporaryDirectory() as fresh:
        pd.testing.assert_frame_equal(again.metrics, run(config, fresh, report=False, quiet=True).metrics, rtol=1e-4)
    assert not rows().duplicated(KEY).any()
    return again.new_rows


def advice_of(*overrides):
    """The refusal's text, and the patterns that it says to redo."""
    before = contents("out")
    with pytest.raises(ExperimentError) as refusal:
        go(*overrides)
    assert contents("out") == before
    return str(refusal.value), shlex.split(re.search(r"--redo .*", str(refusal.value))[0])[1::2]


def test_the_loop(study, tmp_path, monkeypatch, decodelab):
    (project := tmp_path / "project").mkdir()
    for name in ("study.yaml", "docs.jsonl"):
        shutil.copy(name, project)
    monkeypatch.chdir(project)
    write_gpt2(Path("model"), eos_token_id=list(range(0, 257, 16)))
    write_gpt2(Path("draft"), gpt2_tensors(seed=1))
    Path("rules.py").write_text(PLUGIN)
    strategies = """strategies=[top_p(0.9), 'within([1, 3])', halve, "speculative('./draft')"]"""
    mine = ["model=./model", "plugins=rules.py", strategies, "stop=[e, '{']", "batch_size=35"]
    assert as_if_fresh(*mine) == 35

    edit("rules.py", "    nats: float\n", '    """A docstring."""\n\n    nats: float  # and a comment\n')
    assert as_if_fresh(*mine) == 0

    edit("rules.py", "SCALE = 1.0", "SCALE = 0.5")
    message, patterns = advice_of(*mine)
    assert "within(1.0); within(3.0)\n    the code of within has changed" in message
    assert patterns == ["within"] and "halve" not in message and "top_p" not in message
    assert as_if_fresh(*mine, redo=patterns) == 14

    capped = (rows().finish_reason == "length").sum()
    assert 0 < capped < 35 and as_if_fresh(*mine, "max_new_tokens=14") == capped
    longest = contents("out/generations")
    assert as_if_fresh(*mine, "max_new_tokens=6") == 0 and contents("out/generations") == longest

    monkeypatch.chdir(project.rename(tmp_path / "moved"))
    assert as_if_fresh(*mine, "max_new_tokens=14") == 0
    assert str(tmp_path) not in decodelab("table", "out").stdout + Path("out/metrics.csv").read_text()
    pd.testing.assert_frame_equal(load_run("out").metrics, go(*mine, METRICS, "max_new_tokens=14").metrics)


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ("seed=1", ["top_p(0.9)", "xtc(0.1) | greedy", "stochastic_beam(2)"]),
        ("max_new_tokens=9", ["beam(2)", "stochastic_beam(2)"]),
        ("stop=[e]", ["greedy", "top_p(0.9)", "xtc(0.1) | greedy", "beam(2)", "stochastic_beam(2)"]),
    ],
)
def test_only_the_cells_that_a_change_decides_are_stale(study, change, stale):
    strategies = "strategies=[greedy, top_p(0.9), xtc(0.1) | greedy, beam(2), stochastic_beam(2)]"
    go(strategies)
    message, patterns = advice_of(strategies, change)
    assert sorted(message.splitlines()[1].strip().split("; ")) == sorted(stale)
    assert as_if_fresh(strategies, change, redo=patterns) == 7 * len(stale)


def test_a_variant_or_a_model_is_redone_alone_and_a_model_may_be_dropped(study):
    for name in "ab":
        Path(name).mkdir()
    write_gpt2(Path("a/model"))
    both = ["strategies=greedy", "model=[a/model, b/model]"]
    write_gpt2(Path("b/model"), gpt2_tensors(seed=1))
    go(*both, "prefill={x: '1', y: '2'}")
    edited = "prefill={x: '1', y: '3'}"
    assert as_if_fresh(*both, edited, redo=advice_of(*both, edited)[1]) == 14
    write_gpt2(Path("b/model"), gpt2_tensors(seed=2))
    assert go("strategies=greedy", "model=a/model", edited).new_rows == 0
    message, patterns = advice_of(*both, edited)
    assert "b/model: weights was" in message and as_if_fresh(*both, edited, redo=patterns) == 14


def test_redo_says_how_many_rows_it_discards_and_refuses_a_pattern_that_matches_nothing(study, decodelab):
    go("samples=2")
    before = contents("out")
    command = ["run", study, "--out=out", "--no-report"]
    assert "no cell's label holds 'top_k'" in decodelab(*command, "--redo=top_k").stderr
    assert "one process" in decodelab(*command, "--redo=top_p", "--shard=0/2").stderr
    assert "discarded: 28 stored rows" in decodelab(*command, "--redo=top_p", "--dry-run").stdout
    assert contents("out") == before
    assert "28 stored rows will be discarded" in decodelab(*command, "--redo=top_p").stderr
    assert rows().strategy.value_counts().to_dict() == {"greedy": 14, "human": 7, "top_p(0.8)": 7, "top_p(0.95)": 7}


def test_shards_share_the_rows_that_a_higher_cap_makes_anew(study):
    go()
    config = load_config(study, ["max_new_tokens=12"])
    first, second = (run(config, "out", shard=shard, report=False, quiet=True) for shard in ("0/2", "1/2"))
    assert first.metrics.empty and first.new_rows and first.new_rows + second.new_rows == 21
    pd.testing.assert_frame_equal(second.metrics, go("max_new_tokens=12", out="fresh").metrics)


def test_a_model_of_the_same_name_in_another_run_is_not_taken_for_the_same(study):
    for seed, name in enumerate("ab"):
        Path(name).mkdir()
        go(f"model={write_gpt2(Path(name, 'model'), gpt2_tensors(seed))}", out=f"{name}/run")
    assert "Unlike models: model does not" in compare(["a/run", "b/run"]).warnings[-1]


def test_classes_from_a_notebook_work_in_a_config_and_their_folder_opens_without_them(study, tiny_gpt2):
    widths = {"nats": 1.0}

    class Near(Rule):
        scale: float

        def __call__(self, logits):
            return keep(logits, logits >= jnp.max(logits) - self.scale * widths["nats"])

    class Spaces(TextMetric):
        def __call__(self, row):
            return row.text.count(" ")

    def notebook(out="out", **options):
        data = {"source": "docs.jsonl", "prompt_tokens": 12}
        settings = {"strategies": [top_p(0.9), Term(Near)([1, 2])], "metrics": ["kept_size", Spaces]}
        config = Config(model=str(tiny_gpt2), data=data, max_new_tokens=4, **settings)
        return run(config, out, report=False, quiet=True, **options)

    first = notebook()
    assert (first.new_rows, notebook().new_rows) == (27, 0)
    widths["nats"] = 2.0
    with pytest.raises(ExperimentError, match="the code of near has changed"):
        notebook()
    assert notebook(redo="").new_rows == 27  # the same batch as before, whose compilation holds the old value
    kept = table("out").set_index("strategy").kept_size
    assert kept["near(1.0)"] == first.metrics.query("strategy == 'near(2.0)' and metric == 'kept_size'").value.item()
    assert (
        "spaces" in report("out").read_text(encoding="utf-8") and "plugins: []" in Path("out/config.yaml").read_text()
    )


def test_the_files_read_grow_in_step_with_the_variants(study, monkeypatch):
    def reads(count):
        variants = [
            "strategies=greedy",
            "data.limit=2",
            "metrics=length",
            f"prefill={[f'{n:02}' for n in range(count)]}",
        ]
        go(*variants, out=f"out-{count}")
        counter, read_table = itertools.count(), pq.read_table
        with monkeypatch.context() as patch:
            patch.setattr(pq, "read_table", lambda *given, **named: (next(counter), read_table(*given, **named))[1])
            go(*variants, out=f"out-{count}")
        return next(counter)

    assert 0 < reads(12) <= 4 * reads(3)
