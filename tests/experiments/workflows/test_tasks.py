"""A config with several tasks, from the run to its table."""

import io
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml

import lm
from analysis import compare, table
from experiments import ExperimentError, Suite, load_config, load_run, run
from experiments.storage.writer import RunWriter
from tests.experiments.runs import contents, go, rows, write_lines
from tests.latex import lacking_for_latex
from tests.tiny import gpt2_tensors, write_gpt2

TASKS = """
strategies: [greedy, "temperature([2.0, 4.0]) | min_p(0.01)"]
max_new_tokens: 8
data: {limit: 6}
tasks:
  sums_1:
    data: {source: sums.jsonl, answer: answer, shuffle: 0}
    samples: 3
    metrics: [accuracy, maj@2, cost]
  pick:
    data: {source: sums.jsonl, choices: options, answer: answer}
    strategies: [sample]
    metrics: [choice_accuracy]
  2022:
    data: {source: source.en, format: text, reference_files: [target.de], limit: 4}
    stop: [7]
    samples: 2
    metrics: [chrf, cost]
"""


@pytest.fixture
def suite(study, tiny_gpt2):
    write_lines("sums.jsonl", ({"text": f"{n}+0=", "answer": n % 2, "options": ["no", "yes"]} for n in range(8)))
    Path("source.en").write_text("one\ntwo\nthree\nfour\n")
    Path("target.de").write_text("".join(f"{''.join(map(chr, range(33 + n, 127)))}\n" for n in range(4)))
    study.write_text(f"model: {tiny_gpt2}\n{TASKS}")
    return study


def test_a_task_inherits_the_top_level_and_set_wins_over_both(suite, tiny_gpt2):
    tasks = load_config(suite).tasks
    assert [(t.data.limit, t.samples, len(t.cells)) for t in tasks.values()] == [(6, 3, 3), (6, 1, 1), (4, 2, 3)]
    assert tasks["2022"].stop == ["7"] and Path(tasks["2022"].data.reference_files[0]).is_absolute()
    tasks = load_config(suite, ["data.limit=2", "tasks.pick.data.limit=3"]).tasks
    assert [task.data.limit for task in tasks.values()] == [2, 3, 2]
    assert Suite(model=str(tiny_gpt2), **yaml.safe_load(TASKS.replace("[7]", "[]"))).tasks["pick"].data.limit == 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pick:", "../pick:", "cannot have a folder"),
        ("pick:", "Sums_1:", "cannot have a folder"),
        ("pick:", "figures:", "cannot have a folder"),
        ("samples: 3", "sampels: 3", "tasks.sums_1: unknown key 'sampels'"),
        ("samples: 3", "tasks: {}", "cannot hold tasks"),
        ("target.de", "sums.jsonl", "task 2022: the references in .* have 8 lines"),
    ],
)
def test_a_fault_in_any_task_is_refused_before_all_work(suite, old, new, message):
    suite.write_text(suite.read_text().replace(old, new))
    with pytest.raises(ExperimentError, match=message):
        go()
    assert not Path("out").exists()


def test_each_model_is_loaded_once_and_each_task_is_an_ordinary_run(suite, tiny_gpt2, monkeypatch):
    loads, load = [], lm.Checkpoint.load
    monkeypatch.setattr(lm.Checkpoint, "load", lambda self, *rest: loads.append(self.name) or load(self, *rest))
    write_gpt2(Path("other"), gpt2_tensors(seed=1))
    result = go(f"model=[{tiny_gpt2}, other]")
    assert loads == [tiny_gpt2.name, "other"] and result.new_rows == 2 * 3 * (6 * 3 + 4 * 2)
    pd.testing.assert_frame_equal(load_run("out").metrics, result.metrics)
    alone = run(load_config("out/2022/config.yaml"), "alone", report=False, quiet=True).metrics
    pd.testing.assert_frame_equal(alone, result.metrics.query("task == '2022'").iloc[:, 1:].reset_index(drop=True))
    assert run(load_config("out/config.yaml"), "out", report=False, quiet=True).new_rows == 0
    with pytest.raises(ExperimentError, match="from a config without tasks"):
        run(load_config("out/2022/config.yaml"), "out", quiet=True)


def test_an_interrupted_run_and_two_shards_end_as_one_undisturbed_run(suite, monkeypatch):
    expected, put = go("batch_size=12", out="whole").metrics, RunWriter.put

    def failing(folder, *rest):
        if folder.path.name == "2022":
            raise OSError("full")
        put(folder, *rest)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(RunWriter, "put", failing)
        go("batch_size=12")
    resumed = go("batch_size=12")
    assert resumed.new_rows == 24
    config = load_config(suite, ["batch_size=12"])
    first, last = (run(config, "shared", shard=f"{n}/2", report=False, quiet=True).metrics for n in (0, 1))
    assert first.empty and last.equals(expected) and resumed.metrics.equals(expected)


def test_the_advice_for_a_stale_task_spares_the_others(suite):
    go()
    before = contents("out")
    with pytest.raises(ExperimentError, match=r"--redo '\[2022\] '$"):
        go("tasks.2022.stop=[8]")
    assert contents("out") == before
    assert run(load_config(suite, ["tasks.2022.stop=[8]"]), "out", redo="[2022] ", report=False).new_rows == 24


def test_tables_set_strategies_against_tasks_and_rank_nothing_across_them(suite, decodelab):
    assert decodelab("run", suite, "--out", "out").exit_code == 0
    texts, graded = rows("out/sums_1"), pd.read_parquet("out/sums_1/text_metrics.parquet")
    frame = pd.read_csv(io.StringIO(decodelab("table", "out", "--format", "csv").stdout), dtype={"task": str})
    assert frame.task.tolist() == ["sums_1"] * 3 + ["pick"] + ["2022"] * 3
    without = graded.given_answer.isna()
    assert without[~texts.text.str.contains(r"\d")].all()
    assert frame.no_answer[:3].tolist() == without.groupby(texts.strategy).sum().tolist() and without.any()
    assert (graded.verdict == "no answer").tolist() == without.tolist()
    assert frame.cut_off[:3].tolist() == (texts.finish_reason == "length").groupby(texts.strategy).sum().tolist()
    assert frame.cost[:3].tolist() == pytest.approx(texts.tokens.map(len).groupby(texts.strategy).mean().tolist())

    lines = [line.split(" | ") for line in decodelab("table", "out", "--format", "markdown").stdout.splitlines()[2:8]]
    assert [line[0] for line in lines[2::3]] == ["| greedy", "| sample"] and lines[5][1] == ""
    assert lines[0][1] == r"sums\_1: Accuracy %" and "2022: chrF" in lines[0]
    latex = decodelab("table", "out", "--format", "latex", "--spread").stdout
    assert r" & \multicolumn{6}{c}{sums\_1} & \multicolumn{3}{c}{pick} & \multicolumn{4}{c}{2022} \\" in latex
    if not lacking_for_latex():
        Path("t.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex}\end{{document}}"
        )
        subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], check=True, capture_output=True)

    by_sample = texts.tokens.map(len).groupby([texts.strategy, texts["sample"]]).mean().groupby("strategy")
    assert table("out", metrics="cost", spread=True).cost_sd[:3].tolist() == pytest.approx(by_sample.std().tolist())
    both = compare("out", baseline="greedy")
    for task in ("sums_1", "2022"):
        of_task = both.differences[both.differences.task == task]
        assert of_task.p_holm.tolist() == compare(f"out/{task}").differences.p_holm.tolist()
    assert both.warnings == ["pick: Nothing is tested, since there is no greedy."]
    assert table(["out/sums_1", "out/2022"]).task.nunique() == 2 and "task" not in table("out/pick")
    assert table("out", pivot=("temperature", "min_p")).task.unique().tolist() == ["sums_1", "2022"]
    assert "2022: Differences from greedy" in decodelab("compare", "out").stdout
    assert list(Path("out").rglob("report.html")) == [Path("out/report.html")]
    assert Path("out/figures/pick/values.pdf").exists()


def test_a_metric_of_ones_own_takes_any_answer_and_column(study):
    Path("m.py").write_text(
        "from analysis import TextMetric\nclass Same(TextMetric):\n"
        "    def __call__(self, row): return row.answer == row.en == 'Hello world' and row.choices == 3\n"
    )
    write_lines("x.jsonl", [{"text": "Hallo Welt", "en": "Hello world", "choices": 3}])
    assert go("data={source: x.jsonl, answer: en}", "plugins=m.py", "metrics=same").metrics.value.tolist() == [1] * 3
