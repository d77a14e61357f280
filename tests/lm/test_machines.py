"""Defaults that depend on the machine: its memory, its GPUs and the precision."""

from pathlib import Path

import jax
import pytest

import lm
from experiments.planning import shards
from lm.devices import fused, host
from lm.devices.placement import device_memory
from lm.families import FAMILIES
from tests.tiny import write_gpt2


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": 2**30}, {}),
        (
            {"proc/self/cgroup": "0::/job/step", "sys/fs/cgroup/job/step/memory.max": "max"}
            | {"sys/fs/cgroup/job/memory.max": 2**30},
            {},
        ),
        ({"proc/self/cgroup": "3:cpu:/\n2:memory:/docker/x", "sys/fs/cgroup/memory/memory.limit_in_bytes": 2**30}, {}),
        ({}, {"SLURM_MEM_PER_NODE": "1024"}),
        ({}, {"SLURM_MEM_PER_CPU": "256", "SLURM_CPUS_ON_NODE": "4"}),
    ],
)
def test_the_memory_of_a_cpu_is_that_of_its_container_or_job(tmp_path, monkeypatch, files, variables):
    monkeypatch.setattr(host, "ROOT", tmp_path)
    assert host.host_memory() > 2**30
    for name, content in files.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(f"{content}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (device_memory() if jax.default_backend() == "cpu" else host.host_memory()) == 2**30


@pytest.mark.parametrize(
    ("tasks", "visible", "devices"), [(2, "4,5,6", [0, 1, 2]), (2, "", []), (6, "0,1,2", None), (6, "2", [0])]
)
def test_a_process_that_is_alone_on_its_host_takes_all_its_gpus(monkeypatch, tasks, visible, devices):
    for name, value in {"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": tasks, "CUDA_VISIBLE_DEVICES": visible}.items():
        monkeypatch.setenv(name, str(value))
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: calls.append(given))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    shards.join_cluster(None, None)
    assert calls == [{"local_device_ids": devices}]


def test_the_kernel_is_not_used_under_the_jax_that_knows_too_few_gpus(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "__version__", "0.11.0")
    monkeypatch.setattr(fused.importlib.util, "find_spec", lambda name: True)
    assert "0.11.0" in fused.obstacle()


def test_auto_is_bfloat16_on_an_accelerator_only_for_families_that_bear_it(tmp_path, monkeypatch):
    checkpoint = lm.Checkpoint(str(write_gpt2(tmp_path)))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert checkpoint.dtype("auto") == "bfloat16"
    checkpoint.family = FAMILIES["gpt_neox"]
    assert [checkpoint.dtype("auto"), checkpoint.dtype("bfloat16")] == ["float32", "bfloat16"]
