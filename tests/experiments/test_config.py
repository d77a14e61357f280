import re

import pytest

from experiments import ExperimentError, load_config
from experiments.config_files import to_yaml

MINIMAL = "model: owner/name\ndata:\n  source: docs.jsonl\nstrategies: [greedy]\n"


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "configs").mkdir()
    (path := tmp_path / "configs" / "study.yaml").write_text(MINIMAL)
    return path


def test_paths_are_relative_to_the_file_but_in_overrides_to_the_working_folder(config_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    config = load_config("configs/study.yaml")
    assert (config.data.source, config.model) == (str(tmp_path / "configs" / "docs.jsonl"), ["owner/name"])
    config = load_config("configs/study.yaml", ["data.source=other.csv", "model=[mine, owner/name]"])
    assert (config.data.source, config.model) == (str(tmp_path / "other.csv"), [str(tmp_path / "mine"), "owner/name"])


def test_the_resolved_config_reads_back_the_same(config_file, tmp_path):
    config = load_config(config_file, ["strategies=top_k([1, 2]) | top_p(0.5)", "data.prompt_tokens=first_paragraph"])
    (tmp_path / "resolved.yaml").write_text(to_yaml(config))
    assert load_config(tmp_path / "resolved.yaml") == config
    assert len(config.cells) == 2


def test_a_config_saved_on_windows_reads_the_same(config_file):
    clean = load_config(config_file)
    config_file.write_bytes(b"\xef\xbb\xbf" + MINIMAL.replace("\n", "\r\n").encode())
    assert load_config(config_file) == clean


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("max_tokens=5", "unknown key 'max_tokens'. Did you mean 'max_new_tokens'?"),
        ("limit=5", "Did you mean 'data.limit'?"),
        ("data.feild=x", "data: unknown key 'feild'. Did you mean 'field'?"),
        ("metrics=[perplexty]", "Did you mean 'perplexity'?"),
        ("samples=0", "samples: must be greater than or equal to 1"),
        ("samples=true", "samples: must be a valid integer"),
        ("seed=4294967296", "seed: must be less than"),
        ("batch_size=many", "must be auto or a whole number"),
        ("data.prompt_tokens=-1", "must be first_paragraph or a whole number"),
        ("data.split=test", "split applies only to a Hub dataset"),
        ("data=docs.jsonl", "data must hold keys"),
        ("strategies=[{a: 1}]", "put it in quotes"),
        ("strategies=[greedy, top_k([1, 2])]", "put quotes around"),
        ("seed", "KEY=VALUE"),
        ("model.name=x", "has no keys"),
    ],
)
def test_a_bad_override_is_explained(config_file, override, message):
    with pytest.raises(ExperimentError, match=re.escape(message)):
        load_config(config_file, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "model: other\n", "line 5: the key 'model' is given twice"),
        ("", "key: value"),
        ("seed: 1", "lacks model"),
    ],
)
def test_a_bad_file_is_explained(config_file, text, message):
    config_file.write_text(text)
    with pytest.raises(ExperimentError, match=message):
        load_config(config_file)


def test_quickstart_is_greedy_and_a_three_by_three_grid():
    assert [cell.family for cell in load_config("quickstart").cells] == ["greedy"] + ["temperature | top_p"] * 9
