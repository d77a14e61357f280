import threading

import jax
import jax.numpy as jnp
import pytest

import lm
from analysis.runs.folder import RunFolder
from decoding.engine.decoder import Decoder
from experiments import ExperimentError
from experiments.planning import batches
from tests.experiments.runs import go, rows


def test_a_large_batch_on_cpu_is_decoded_as_two_halves_side_by_side(study, monkeypatch):
    go()
    decode, threads = Decoder.decode, set()
    monkeypatch.setattr(Decoder, "decode", lambda *given: threads.add(threading.get_ident()) or decode(*given))
    monkeypatch.setattr(batches, "_ROWS_TO_HALVE_ON_CPU", 12)
    go(out="halves")
    assert len(threads) > 1 and rows("halves").text.tolist() == rows().text.tolist()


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
def test_a_batch_that_runs_out_of_memory_is_halved(study, monkeypatch, room, exhaust):
    go()
    decode, failures = Decoder.decode, []

    def cramped(decoder, prompts, copies, progress):
        if len(prompts.ids) * len(copies) > room:
            failures.append(len(prompts.ids) * len(copies))
            exhaust()
        return decode(decoder, prompts, copies, progress)

    monkeypatch.setattr(Decoder, "decode", cramped)
    if not room:
        with pytest.raises(ExperimentError, match="no memory for even one text"):
            go(out="cramped")
        return
    go(out="cramped")
    assert failures == [12] and rows("cramped").text.tolist() == rows().text.tolist()
    assert [part.name for part in RunFolder("cramped").generation_files()] == [
        part.name for part in RunFolder("out").generation_files()
    ]
