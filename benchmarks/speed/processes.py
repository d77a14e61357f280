"""Runs a function of this package, named as `module.function`, without importing its engine here."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def _call(name: str, *arguments: Any) -> Any:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)(*arguments)


def apart(name: str, *arguments: Any) -> Any:
    """In a new process, so that no engine holds memory or threads while another runs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, name, *arguments).result()
