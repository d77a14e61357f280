import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import verdicts
from benchmarks.gpu.agreement import Texts
from benchmarks.gpu.sizes import SIZES, unequal


def check(out):
    arguments = [sys.executable, "-m", "benchmarks.gpu", f"--out={out}"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1"}
    return subprocess.run(arguments, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_check_runs_on_cpu_and_never_overwrites_a_file(tmp_path):
    result = check(out := tmp_path / "check.json")
    assert result.returncode == 0, result.stdout
    report = json.loads(written := out.read_text())
    has_kernel = report["hardware"]["fused_attention_obstacle"] is None
    assert [own["passed"] for own in report["checks"]] == [True] * (8 + 2 * has_kernel)
    assert report["grid"]["first"]["tokens"] == 2 * 8 * 16
    assert report["grid"]["transformers"].get("tokens") == 2 * 8 * 16 or report["grid"]["transformers"]["skipped"]
    assert report["unequal"]["decodelab"]["tokens"] == np.sum(unequal(SIZES["tiny"], 512)[1])
    assert check(out).returncode == 2 and out.read_text() == written


@pytest.mark.parametrize(("error", "passed"), [(0.0005, True), (-0.002, False), (np.nan, False)])
def test_one_wrong_log_probability_fails_the_check(error, passed):
    right, found = Texts([], [], np.zeros(3)), Texts([], [], np.array([0, error, 0]))
    (verdict,) = verdicts.against_cpu("float32", {"sampling": found}, {"sampling": right})
    assert json.loads(json.dumps(verdict, allow_nan=False))["passed"] is passed


def test_another_repeat_and_a_peak_over_the_plan_fail_the_check():
    checks = verdicts.of_repeat({"digest": "a"}, {"digest": "b", "peak_bytes": 120, "planned_bytes": 100})
    assert [own["passed"] for own in checks] == [False, False]


def test_a_part_that_fails_or_hangs_is_recorded(monkeypatch):
    parts = command.Parts()
    assert parts.run("broken", "sizes.size_for") is None and "TypeError" in parts.errors["broken"]
    monkeypatch.setattr(command, "_MOST_FOR_A_PART", 0.01)  # importing JAX takes longer
    assert parts.run("slow", "ours.hardware") is None and "it took over" in parts.errors["slow"]
