"""`tune`, `data.offset` and `result.texts`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import analysis
from analysis.comparing.differences import differences
from analysis.comparing.ties import standings
from analysis.runs.tasks import load_results
from experiments import ExperimentError, load_config, load_run
from tests.analysis.simulated import write_run
from tests.experiments.runs import DOCUMENTS, contents, go, rows, write_lines
from tests.tiny import gpt2_tensors, write_gpt2

PLUGIN = """
from analysis import TextMetric


class Mean(TextMetric):
    direction = 1

    def __call__(self, row):
        return row.sign * row.tokens.mean()
"""
METHODS = {"Plain": "temperature(1.0)", "Heat": "temperature([0.5, 1.0, 2.0, 4.0, 8.0])"}


def write_documents(signs, documents=DOCUMENTS):
    write_lines("docs.jsonl", ({"text": text, "sign": sign} for text, sign in zip(documents, signs, strict=True)))


@pytest.fixture
def tuned(study):
    Path("mine.py").write_text(PLUGIN)
    write_documents([1] * 9)
    config = yaml.safe_load(study.read_text())
    del config["strategies"]
    config |= {"plugins": "mine.py", "metrics": ["length"], "tune": {"dev": 3, "by": "mean", "methods": METHODS}}
    study.write_text(yaml.safe_dump(config, sort_keys=False))
    return study


def best_on_dev(folder, model=None):
    tried = rows(f"{folder}/dev").query("strategy != 'human'")
    tried = tried[tried.model == model] if model else tried
    return tried.tokens.map(np.mean).groupby(tried.strategy).mean().idxmax()


def test_the_first_prompts_choose_and_the_others_are_reported(tuned, decodelab):
    shown = decodelab("run", tuned, "--out=out", "--no-report")
    assert "Plain has only 1 of the 5 settings" in shown.stderr.partition("Generating")[0]
    best, table = best_on_dev("out"), pd.read_csv("out/tuning.csv")
    assert list(table) == ["task", "model", "method", "strategy", "value", "chosen"] and len(table) == 6
    assert table[table.chosen].strategy.tolist() == ["temperature(1.0)", best]
    assert set(rows("out/dev").prompt_id) == {0, 1, 2} and set(rows().prompt_id) == {3, 4, 5, 6}
    assert set(rows().strategy) == set(load_run("out").metrics.strategy) == {"human", "temperature(1.0)", best}
    assert re.search(rf"Method +Setting .*\nHeat +{re.escape(best)} ", shown.stdout, re.S)
    assert analysis.table("out")[["method", "strategy"]].to_numpy().tolist()[1:] == [
        ["Plain", "temperature(1.0)"],
        ["Heat", best],
    ]
    assert analysis.compare("out", baseline="Plain").differences.method.iloc[-1] == "Heat"
    analysis.report("out")
    said = Path("out/figures/methods.tex").read_text()
    assert "chosen by mean on 3 other prompts" in said and f"Heat is {best}, the best of 5 settings" in said

    by_hand = go("tune=null", f"strategies=[temperature(1.0), {best}]", "data.offset=3", "data.limit=4", out="hand")
    assert rows("hand").tokens.map(list).tolist() == rows().tokens.map(list).tolist() and by_hand.new_rows
    assert decodelab("run", "out/config.yaml", "--no-report").exit_code == 0 and go().new_rows == 0


def test_a_choice_among_equal_settings_is_not_called_the_best(tuned):
    write_documents([0] * 9)
    go()
    assert pd.read_csv("out/tuning.csv").query("chosen").strategy.iloc[1] == "temperature(0.5)"
    assert "Several settings of Heat were equally good" in analysis.compare("out").warnings[0]


def test_no_reported_prompt_influences_a_choice(tuned):
    go()
    write_documents([1] * 3 + [-1000] * 6, DOCUMENTS[:3] + [text.upper() for text in DOCUMENTS[3:]])
    go(out="other")
    assert Path("other/tuning.csv").read_text() == Path("out/tuning.csv").read_text()
    write_documents([-1] * 3 + [1] * 6)
    go()
    assert pd.read_csv("out/tuning.csv").query("chosen").strategy.iloc[1] != best_on_dev("out")


def test_each_task_and_model_chooses_for_itself_and_methods_may_share_a_setting(tuned):
    tensors = gpt2_tensors()
    Path("flipped").mkdir()
    write_gpt2(Path("flipped"), tensors | {"ln_f.weight": -tensors["ln_f.weight"]})
    config = yaml.safe_load(tuned.read_text())
    config["tasks"] = {
        "both": {"model": [config["model"], "flipped"]},
        "same": {"tune": {"methods": {"Plain": "temperature(1.0)", "Heat": "temperature(1)"}}},
        "fixed": {"strategies": ["temperature(1.0)"]},
    }
    tuned.write_text(yaml.safe_dump(config, sort_keys=False))
    texts, chosen = go().texts, pd.read_csv("out/tuning.csv").query("chosen and method == 'Heat'")
    assert chosen.task.tolist() == ["both", "both", "same"] and not Path("out/fixed/dev").exists()
    for model, strategy in chosen[:2][["model", "strategy"]].to_numpy():
        assert strategy == best_on_dev("out/both", model)
        assert set(rows("out/both").query("model == @model").strategy) == {"human", "temperature(1.0)", strategy}
    same = analysis.table("out").query("task == 'same'")
    assert same.method.tolist() == ["human", "Plain", "Heat"] and same["mean"].iloc[1] == same["mean"].iloc[2]
    assert texts.query("task == 'same'").method.value_counts().to_dict() == {"Plain": 4, "Heat": 4}


def test_a_budget_draws_settings_by_the_seed_and_a_higher_one_keeps_them(tuned):
    def drawn(budget, seed):
        config = load_config(tuned, [f"tune.budget={budget}", f"seed={seed}"])
        return frozenset(cell.label for cell in config.settings_to_try["Heat"])

    assert all(len(drawn(2, seed)) == 2 and drawn(2, seed) < drawn(3, seed) for seed in range(6))
    assert len({drawn(2, seed) for seed in range(6)}) > 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tune.dev=7"], "takes 7 of the 7 prompts of data.limit, and leaves none to report"),
        (["tune.dev=9", "data.limit=null"], "gives 9 prompts. .* take the first 9, and leave none to report"),
        (["strategies=greedy"], "tune takes the place of strategies"),
        (["tune.by=length", "data.prompt_tokens=null"], "neither more nor less length is better"),
        (["tune.by=pass@4"], "pass@4 needs samples: 4"),
        (["tune.methods={human: greedy}"], "cannot be called 'human'"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_work(tuned, overrides, message):
    with pytest.raises(ExperimentError, match=message):
        go(*overrides)
    assert not Path("out").exists()


def test_an_interrupted_choice_resumes_and_a_users_table_is_left_alone(tuned, decodelab):
    assert "rows: at most 8 more" in decodelab("run", tuned, "--out=out", "--dry-run").stdout
    assert decodelab("run", tuned, "--out=out", "--shard=0/2").exit_code == 0
    assert "has not chosen its settings yet" in decodelab("table", "out").stderr
    Path("out/tuning.csv").write_text("mine")
    before = contents("out")
    with pytest.raises(ExperimentError, match=r"tuning\.csv was not written by decodelab"):
        go()
    assert contents("out") == before
    Path("out/tuning.csv").unlink()
    assert 0 < go().new_rows <= 15 and json.loads(Path("out/manifest.json").read_text())["tuning"]["dev"] == 3
    go("tune=null", "strategies=temperature(1.0)")
    assert not Path("out/tuning.csv").exists()


def test_among_equally_good_methods_a_lead_is_seldom_called_real(tmp_path):
    """Each method takes the luckiest of 8 settings. On the prompts that chose, that luck would show as a lead."""
    random, trials, prompts = np.random.default_rng(0), 120, 40
    real = {}
    for part in ("reported", "choosing"):
        cells = []
        for trial in range(trials):
            ease = random.beta(2, 2, (2, 1, prompts))
            for method, settings in (("fixed", 1), ("tuned", 200 if part == "choosing" else 8), ("other", 8))[
                : 2 + trial % 2
            ]:
                on_dev, on_rest = random.random((2, settings, prompts)) < ease
                right = (on_rest if part == "reported" else on_dev)[on_dev.mean(axis=1).argmax()]
                cells.append(
                    pd.DataFrame({"variant": str(trial), "strategy": method, "text": right.astype(int).astype(str)})
                )
            if part == "choosing" and trial == 19:
                break
        results = load_results(
            write_run(tmp_path / part, pd.concat(cells).assign(model="m", answer="1"), ["accuracy"])
        )[""]
        standing = standings(results, differences(results, None).iloc[:0])
        real[part] = (standing.groupby("variant").is_best.sum() == 1).mean()
    assert real["reported"] <= 0.05 < real["choosing"]


def test_a_results_texts_have_their_prompts_parameters_verdicts_and_metrics(study):
    write_lines("q.jsonl", ({"text": f"{n}+1?", "answer": n + 1} for n in range(3)))
    settings = "data={source: q.jsonl, answer: answer}", "metrics=[accuracy, length, entropy]", "samples=2"
    go(*settings)
    texts = go(*settings, "strategies=top_p(0.8)").texts
    stored = rows().query("strategy == 'top_p(0.8)'")
    assert texts.text.tolist() == stored.text.tolist() and texts.top_p.tolist() == [0.8] * 6
    assert texts.prompt.tolist() == [f"{n}+1?" for n in (0, 0, 1, 1, 2, 2)] and texts.answer.tolist() == list("112233")
    assert texts.entropy_metric.tolist() == pytest.approx(stored.entropy.map(np.mean).tolist())
    assert (texts.accuracy == (texts.verdict == "right")).all() and texts.verdict.notna().all()
    pd.testing.assert_frame_equal(load_run("out").texts, texts)
