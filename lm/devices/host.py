"""How much of the machine's memory this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path("/")
# By the controllers that a line of /proc/self/cgroup names: none in version 2.
_LIMITS = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}


def host_memory() -> int:
    """In bytes: all of it, or the limit of a container or a Slurm job."""
    return min(filter(None, [int(psutil.virtual_memory().total), *_cgroup_limits(), _slurm_limit()]))


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and of each above it. Inside a container, only the top one is there."""
    membership = ROOT / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        for mount, name in (_LIMITS[controller] for controller in controllers.split(",") if controller in _LIMITS):
            own = Path(group.lstrip("/"))
            for file in (ROOT / mount / folder / name for folder in (own, *own.parents)):
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)


def _slurm_limit() -> int:
    """Slurm may enforce it without a cgroup. It is 0 if there is none."""

    def number(name: str) -> int:
        return int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0

    return 2**20 * (number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"))
