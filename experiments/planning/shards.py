"""Which part of a run this process takes. Workers share the run folder and nothing else."""

import ipaddress
import os
import re
from typing import NamedTuple

import jax

from experiments.errors import ExperimentError


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def of(cls, text: str | None) -> "Shard":
        """`I/N`, with I from 0. By default, this process among those of `jax.distributed`."""
        if text is None:
            return cls(jax.process_index(), jax.process_count())
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise ExperimentError(f"a shard is I/N with I from 0 to N - 1, like 0/4, and not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


WHOLE = Shard(0, 1)


def join_cluster(coordinator: str | None, shard: str | None) -> str:
    """Meet the other processes through `jax.distributed`, and return this one's shard.

    Without a `coordinator`, JAX detects Slurm, a TPU pod or Open MPI. The connection is closed again once each
    process has its devices, since JAX would otherwise end them all when one is lost.
    """
    if (coordinator is None) != (shard is None):
        raise ExperimentError("under jax.distributed, give both --coordinator HOST:PORT and --shard I/N, or neither")
    jax.config.update("jax_cpu_collectives_implementation", None)  # none is used, and they open ports
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        if coordinator is None:
            jax.distributed.initialize(local_device_ids=_own_devices())
        else:
            number, total = Shard.of(shard)
            bind = coordinator if _is_loopback(coordinator) else None
            jax.distributed.initialize(
                coordinator, total, number, cluster_detection_method="deactivate", coordinator_bind_address=bind
            )
    except (ValueError, RuntimeError) as error:
        raise ExperimentError(f"cannot join the other processes: {error}. See --coordinator and --shard") from None
    joined = Shard.of(None)
    jax.distributed.shutdown()
    return str(joined)


def _own_devices() -> list[int] | None:
    """JAX gives the n-th process of a host its n-th GPU. One that is alone, or sees just one, takes all it sees."""
    variables = os.environ
    visible = [name for name in variables.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    hosts = variables.get("SLURM_STEP_NUM_NODES") or variables.get("SLURM_NNODES")
    is_alone = variables.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1" or (hosts and hosts == variables.get("SLURM_NTASKS"))
    if "JAX_LOCAL_DEVICE_IDS" in variables or not (is_alone or len(visible) == 1):
        return None
    return list(range(len(visible)))  # an empty list restricts nothing


def _is_loopback(address: str) -> bool:
    """JAX would listen on every interface, even for processes of one machine."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()):
        raise ValueError(f"the coordinator must be HOST:PORT, not {address!r}")
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
