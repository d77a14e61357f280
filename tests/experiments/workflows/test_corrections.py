"""What makes the cells of a folder stale: an edit to a user's code, or a correction of ours."""

import json
from pathlib import Path

import pytest

from experiments import ExperimentError
from tests.experiments.runs import go, rows, write_lines

pytestmark = pytest.mark.usefixtures("study")


@pytest.mark.parametrize(
    ("top", "inside", "call"),
    [
        ("import {name}", "pass", "{name}.scale()"),
        ("from {name} import scale", "pass", "scale()"),
        ("", "import {name}", "{name}.scale()"),
    ],
)
def test_an_edit_to_a_module_that_a_plugin_imports_makes_its_cells_stale(monkeypatch, tmp_path, top, inside, call):
    name = f"helpers_{abs(hash(top))}"
    monkeypatch.syspath_prepend(Path.cwd())
    module = Path(f"{name}.py")
    module.write_text("def scale():\n    return 1.0\n")
    plugin = f"{top}\nfrom decoding import Rule\nclass Mine(Rule):\n    def __call__(self, logits):\n"
    Path("mine.py").write_text(f"{plugin}        {inside}\n        return logits * {call}\n".format(name=name))
    settings = "plugins=[mine.py]", "strategies=[mine]", "metrics=[length]"
    go(*settings)
    module.write_text("# A comment.\ndef scale():\n    return 1.0\n")
    assert go(*settings).new_rows == 0
    module.write_text("def scale():\n    return 100.0\n")
    with pytest.raises(ExperimentError, match="the code of mine has changed"):
        go(*settings)


@pytest.mark.parametrize("is_in_a_thought", [False, True])
def test_rows_from_before_a_correction_are_stale_only_if_it_changes_them(is_in_a_thought):
    write_lines("q.jsonl", [{"text": "Q\n" + "<think>\n" * is_in_a_thought}])
    settings = "data={source: q.jsonl}", """strategies=["regex('[0-9]')"]""", "metrics=[length]"
    go(*settings)
    assert rows().matched.tolist() == [not is_in_a_thought]  # the random model never closes its thought
    manifest = json.loads(Path("out/manifest.json").read_text())
    for recipe in manifest["recipes"].values():
        del recipe["constrains_after_thoughts"]
    Path("out/manifest.json").write_text(json.dumps(manifest))
    if is_in_a_thought:
        with pytest.raises(ExperimentError, match="constrained inside its thought"):
            go(*settings)
    else:
        assert go(*settings).new_rows == 0


def test_beams_that_ran_past_their_stop_strings_are_stale():
    go(*(settings := ("strategies=[greedy, beam(2)]", "stop=[e]", "metrics=[length]")))
    manifest = json.loads(Path("out/manifest.json").read_text())
    for recipe in manifest["recipes"].values():
        recipe.pop("stops_end_beams", None)
    Path("out/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ExperimentError, match=r"(?s)ran on past a stop string.*--redo.*beam"):
        go(*settings)
