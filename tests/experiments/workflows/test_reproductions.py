from pathlib import Path

import pytest

from analysis import table
from experiments import ExperimentError, load_config
from experiments.settings.config_files import BUNDLED
from tests.experiments.runs import go, write_lines
from tests.tiny import gpt2_tensors, write_gpt2

PAPER = """
published:
  source: A paper
  protocol: {seed: 0, data.limit: 20, max_new_tokens: 200}
  values: {human: {zipf: 0.93}, top_p(.8): {zipf: 1, repetition: 0.0028}, beam(2): {zipf: 0.9}}
  departures: [No raters.]
"""


def test_published_values_stand_beside_the_measured_ones_with_every_departure(study, decodelab):
    study.write_text(study.read_text() + PAPER)
    go("data.limit=20")
    assert table("out").zipf_published.fillna(-1).tolist() == [0.93, -1, 1, -1]
    lines = decodelab("table", "out", "--no-intervals").stdout.splitlines()
    assert lines[5].split()[4:8:2] == ["1.00", "0.28"]
    assert lines[-4:] == [
        "(1) data.limit is 9, not 20.",
        "(2) max_new_tokens is 10, not 200.",
        "(3) Not run: beam(2).",
        "(4) No raters.",
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [("values={greedy: {repetition: 73.66}}", "as a fraction"), ("protocol={data.limt: 5}", "not a key")],
)
def test_a_faulty_published_section_is_refused(override, message):
    with pytest.raises(ExperimentError, match=message):
        load_config("holtzman2020", [f"published.{override}"])


@pytest.mark.parametrize(
    ("name", "cells"),
    [("holtzman2020", 9), ("holtzman2020-sweep", 56), ("su2023", 6), ("hewitt2022", 4), ("wang2023", 4)],
)
def test_a_bundled_reproduction_follows_its_own_protocol(name, cells):
    config = load_config(name)
    labels = [cell.label for cell in config.cells]
    settings = config.model_dump()
    settings["data"]["limit"] = config.data.limit or 1319  # a run counts its prompts, and GSM8K has so many
    described = config.published.describe(settings, config.loaded_plugins, labels)
    assert len(labels) == cells and described["departures"] == config.published.departures


def test_holtzmans_values_are_those_of_the_papers_table(public_data):
    lines = (public_data / "README.md").read_text().partition("| Method |")[2].splitlines()[2:12]
    expected = [[float(cell) for cell in line.split("|")[2:6]] for line in lines]
    ours = [list(row.values()) for row in load_config("holtzman2020").published.values.values()]
    assert [[*row[:3], round(100 * row[3], 2)] for row in ours] == expected


@pytest.mark.parametrize("name", sorted(path.stem for path in BUNDLED.glob("*.yaml")))
def test_every_bundled_config_runs_on_a_tiny_model_and_local_data(study, decodelab, name, request):
    model = write_gpt2(Path("model"), gpt2_tensors(layers=1, context=320), n_layer=1, n_positions=320)
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}\n{% endfor %}")
    wrong = {f"Incorrect Answer {n}": str(n) for n in (1, 2, 3)}
    record = {"question": "1+1?", "answer": "#### 2", "Question": "Who?", "Correct Answer": "me", **wrong}
    record |= {"prompt": "def f():\n", "entry_point": "f", "test": "def check(f): f()"}
    write_lines("all.jsonl", (record | {"text": f"Title {n}\n\n{'and so on ' * 6}"} for n in range(8)))
    config = load_config(name)
    tasks = getattr(config, "tasks", {"": config})
    overrides = ["model=model", "data.source=all.jsonl", "data.name=null", "data.limit=2", "max_new_tokens=4"]
    if any(task.needs_a_sandbox for task in tasks.values()):
        request.getfixturevalue("sandbox")
    if any(task.few_shot for task in tasks.values()):
        overrides += ["few_shot.source=all.jsonl", "few_shot.name=null"]
    if tuned := [task.tune for task in tasks.values() if task.tune]:
        overrides += ["tune.dev=2", "data.limit=4"]
    result = decodelab(
        "run", name, "--out=out", "--no-report", *(f"--set={o}" for o in [*overrides, "feature_model=null"])
    )
    assert result.exit_code == 0, result.stderr
    shown = table("out")
    cells = sum(len(task.cells) * len(task.variants) for task in tasks.values())
    assert (shown.strategy != "human").sum() == (len(tuned[0].methods) if tuned else cells)
    assert all(metric in shown for task in tasks.values() for metric in task.metrics)
