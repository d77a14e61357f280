import jax
import jax.numpy as jnp
import pandas as pd
import pytest

import lm
from decoding.engine.decoder import Decoder
from decoding.paging.scheduler import Scheduler
from experiments import ExperimentError
from experiments.generation import execution
from tests.experiments.runs import go, rows


def test_many_rows_on_cpu_are_decoded_in_two_lanes_and_an_error_in_either_ends_the_run(study, monkeypatch, pose_as):
    pose_as("cpu")
    settle, lanes = Scheduler.settle, {}
    monkeypatch.setattr(Scheduler, "settle", lambda own, of: lanes.setdefault(own) or settle(own, of))
    go("samples=2", "batch_size=40")
    assert len(lanes) == 2

    def broken(own, outcomes):
        return settle(own, outcomes) if lanes.setdefault(own, len(lanes)) == 2 else 1 / 0

    monkeypatch.setattr(Scheduler, "settle", broken)
    with pytest.raises(ZeroDivisionError):
        go("samples=2", "batch_size=40", out="broken")


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_rows_are_stored_as_they_end_and_a_resumed_run_has_the_same_rows(study, monkeypatch, watched_calls, error):
    """A kill leaves no time to write, and `SystemExit` stands for that."""
    go(
        *(
            settings := (
                "stop=[e, a, t, s, n, o]",
                "strategies=temperature([3, 4, 5])",
                "max_new_tokens=60",
                "samples=4",
                "batch_size=30",
            )
        )
    )
    settle, half = Scheduler.settle, len(watched_calls) + 9

    def stopped(*given):
        if len(watched_calls) == half:
            raise error
        settle(*given)

    monkeypatch.setattr(Scheduler, "settle", stopped)
    monkeypatch.setattr(execution, "SECONDS_BETWEEN_FILES", 0 if error is SystemExit else 60)
    with pytest.raises(error):
        go(*settings, out="stopped")
    assert 0 < (stored := len(rows("stopped")) - 7) < 30
    assert go(*settings, out="stopped").new_rows == 84 - stored
    pd.testing.assert_frame_equal(rows("stopped"), rows(), rtol=1e-5)


def test_running_out_of_memory_elsewhere_is_explained(study, monkeypatch, decodelab):
    def cramped(*given):
        raise ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")

    monkeypatch.setattr(lm.Checkpoint, "load", cramped)
    result = decodelab("run", study)
    assert result.exit_code == 2 and "the device ran out of memory" in result.stderr


def exhaust_the_device():
    jax.jit(lambda: jnp.ones(2**50, jnp.uint8))().block_until_ready()


def exhaust_it_on_a_later_call():
    """JAX raises another type once a function has run before, which a test cannot bring about at will."""
    raise ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")


def test_another_error_is_not_taken_for_a_lack_of_memory(study, monkeypatch):
    def broken(*given):
        raise jax.errors.JaxRuntimeError("INTERNAL: the kernel failed")

    monkeypatch.setattr(Decoder, "decode", broken)
    with pytest.raises(jax.errors.JaxRuntimeError, match="the kernel failed"):
        go()


@pytest.mark.parametrize(
    ("room", "exhaust"), [(6, exhaust_the_device), (6, exhaust_it_on_a_later_call), (0, exhaust_the_device)]
)
def test_a_device_that_runs_out_of_memory_goes_on_with_half_the_rows(study, monkeypatch, room, exhaust):
    go()
    settle, failures = Scheduler.settle, []

    def cramped(scheduler, outcomes):
        if scheduler.limits.rows > room:
            failures.append(scheduler.limits.rows)
            exhaust()
        settle(scheduler, outcomes)

    monkeypatch.setattr(Scheduler, "settle", cramped)
    if not room:
        with pytest.raises(ExperimentError, match="no memory for even one text"):
            go(out="cramped")
        return
    go(out="cramped")
    assert failures == [12] and rows("cramped").text.tolist() == rows().text.tolist()
