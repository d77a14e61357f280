import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tiny import write_gpt2


def test_the_table_goes_to_stdout_and_progress_to_stderr(study, decodelab):
    result = decodelab("run", study)
    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()[3:7]] == [
        "human",
        "greedy",
        "top_p(0.8)",
        "top_p(0.95)",
    ]
    assert "7 prompts from 7 documents" in result.stderr and "tokens/s" in result.stderr
    again = decodelab("run", "runs/study/config.yaml")
    assert again.stdout == result.stdout and "0 to generate" in again.stderr


def test_a_dry_run_counts_and_writes_nothing(study, decodelab):
    result = decodelab("run", study, "--dry-run", "--set", "samples=2")
    for fact in ("3 cells", "42 to generate", "tokens: at most 420", "memory:"):
        assert fact in result.stdout
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sead=1", "Did you mean 'seed'?"),
        ("strategies=top_q(0.9)", "unknown rule 'top_q'. Did you mean"),
        ("strategies=top_p(1.5)", "at most 1, not 1.5"),
        ("data.source=absent.jsonl", "absent.jsonl does not exist"),
        ("data.field=body", "has no column 'body'. It has 'text'"),
        ("model=./absent", "neither a folder nor a Hub id"),
        ("model=bert", "model_type = 'bert' is not supported"),
        ("max_new_tokens=120", "12 tokens and 120 new ones need 132 positions"),
        ("data.prompt_tokens=100", "0 prompts from 9 documents; dropped: 9 too short"),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_written(study, decodelab, override, message):
    write_gpt2(Path("bert"), model_type="bert")
    result = decodelab("run", study, "--set", override)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not Path("runs").exists()


def test_an_unknown_config_lists_the_bundled_ones(decodelab):
    assert "quickstart" in decodelab("run", "quikstart").stderr


def test_an_unknown_hub_model_is_explained(study, served):
    command = [sys.executable, "-m", "experiments", "run", study, "--set", "model=owner/absent"]
    result = subprocess.run(command, env=os.environ | {"HF_ENDPOINT": served}, capture_output=True, text=True)
    assert result.returncode == 2
    assert "'owner/absent'" in result.stderr and "Traceback" not in result.stderr


def test_a_users_file_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "analysis.py").touch()
    result = subprocess.run([sys.executable, "-c", "import experiments"], cwd=tmp_path, capture_output=True, text=True)
    assert "analysis.py hides decodelab's package" in result.stderr


def test_streaming_imports_none_of_the_slow_libraries_that_it_does_not_use():
    code = "import sys, experiments.cli, experiments.interactive.model, experiments.cli.terminal; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "jax" in imported and not imported & {"pandas", "pyarrow", "aiohttp", "matplotlib", "orbax", "datasets"}


@pytest.mark.parametrize("flag", ["--dry-run", "--no-report"])
def test_a_name_with_control_characters_does_not_drive_the_terminal(study, decodelab, flag):
    result = decodelab("run", study, flag, "--set", r'prefill={"a\e[2J": " "}', "--set", "answer_pattern=x")
    assert result.exit_code == 0 and "\x1b" not in result.output and r"a\x1b[2J" in result.output
    assert ("answer_pattern has no effect" in result.stderr) == (flag != "--dry-run")
