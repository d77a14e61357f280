"""Runs a function of a benchmark, named as `module.function`, without importing its engine here."""

import faulthandler
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def _call(package: str, name: str, arguments: tuple[Any, ...], seconds: float | None) -> Any:
    if seconds is not None:
        faulthandler.dump_traceback_later(seconds, exit=True)
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{package}.{module}"), function)(*arguments)


def call_apart(package: str, name: str, *arguments: Any, seconds: float | None = None) -> Any:
    """In a new process, so that no engine holds memory or threads while another runs.

    After `seconds` the process prints where it is and ends, which raises `BrokenProcessPool` here.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, package, name, arguments, seconds).result()
