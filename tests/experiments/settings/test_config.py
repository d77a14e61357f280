import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from experiments import Config, ExperimentError, load_config, load_train_config
from experiments.settings.config_files import to_yaml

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
        (MINIMAL + "seed: 1:30", "must be a valid integer, not '1:30'"),
        (MINIMAL + "system: caf\udce9", "line 5: .*UTF-8"),
        (MINIMAL + "seed: !!python/object/apply:os.getpid []", "line 5: could not determine a constructor"),
        (MINIMAL + "#" * 1_000_000, "may have 1,000,000 bytes"),
        (MINIMAL + "stop: " + "[" * 100_000, "line 5: a config may be nested at most 32 deep"),
        (MINIMAL + "stop: &a [*a]", "nested at most 32 deep"),
        ("a0: &0 x\n" + "".join(f"a{n + 1}: &{n + 1} [*{n}, *{n}, *{n}]\n" for n in range(30)), "with its aliases"),
        (MINIMAL + f"prefill: {[str(n) for n in range(1001)]}", "1,001 variants"),
        (MINIMAL.replace("greedy", f"'top_k({list(range(1, 5002))})'") + "prefill: [a, b]", "10,002 cells"),
        (MINIMAL + "samples: 1000000\nprefill: [a, b]", "cells times samples is 2,000,000"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_bad_file_is_explained(config_file, text, message):
    config_file.write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(ExperimentError, match=message):
        load_config(config_file)


def test_quickstart_is_greedy_and_a_three_by_three_grid():
    assert [cell.family for cell in load_config("quickstart").cells] == ["greedy"] + ["temperature | top_p"] * 9


def test_numbers_mean_what_they_seem_to(config_file):
    assert load_config(config_file, ["seed=010"]).seed == 10
    assert load_train_config("tiny", ["learning_rate=3e-4"]).learning_rate == 0.0003


@pytest.mark.parametrize("text", ["695e0514", "0012345", "1.10", "2024-01-31"])
def test_text_that_looks_like_a_number_stays_as_it_was_written(config_file, text):
    config = load_config(config_file, [f"revision={text}", f"stop=[{text}]", f"data={{source: a/b, name: {text}}}"])
    assert (config.revision, config.stop, config.data.name) == (text, [text], text)
    config_file.write_text(f"{MINIMAL}revision: {text}\nprefill: {{1: {text}}}")
    assert (load_config(config_file).revision, load_config(config_file).prefill) == (text, {"1": text})


KEYS = [*Config.model_fields, *(f"data.{key}" for key in Config.model_fields["data"].annotation.model_fields)]
KEYS += ["published.values", "published.protocol", "published.source"]
WORDS = ["greedy", "auto", "{text}", "1e5", "~nobody-here/x", "\0", "\x85", "x" * 300, "a{9999999999}", "http://["]
TEXTS = st.sampled_from(WORDS) | st.text(max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)
YAML_PIECES = ["!!bool ", "!!int ", "!!map ", "!!timestamp ", "!!binary ", "&a ", "*a", "<<: ", "? ", ": ", "- ", "0x"]
YAML_PIECES += ["2020-13-01", '"\\ud800"', *"[]{},\n\t\"'a1#|"]
SPELLED = VALUES.map(json.dumps) | st.lists(st.sampled_from(YAML_PIECES), max_size=5).map("".join)


@settings(max_examples=600, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(KEYS), SPELLED).map("=".join), min_size=1, max_size=2))
def test_any_setting_gives_our_own_error_or_a_config_that_reads_back_the_same(config_file, overrides):
    try:
        config = load_config(config_file, overrides)
    except ExperimentError:
        return
    (resolved := config_file.with_name("resolved.yaml")).write_text(to_yaml(config), encoding="utf-8")
    assert load_config(resolved).model_dump() == config.model_dump()


@settings(suppress_health_check=list(HealthCheck))
@given(st.lists(TEXTS.filter(bool), unique=True))
def test_any_stop_string_survives_the_resolved_config(config_file, stops):
    config = load_config(config_file).model_copy(update={"stop": stops})
    (resolved := config_file.with_name("resolved.yaml")).write_text(to_yaml(config), encoding="utf-8")
    assert load_config(resolved).stop == stops
