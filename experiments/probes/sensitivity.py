"""Probes of how much a continuation hangs on one token, and on rounding."""

import dataclasses
import datetime
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lm
from analysis import TextMetric, measure
from analysis.figures import probes as figures
from decoding import Grid
from experiments.errors import ExperimentError
from experiments.generation.rows import RowMaker
from experiments.planning.capacity import plan_or_refuse
from experiments.planning.planner import Arm, prepare_arms
from experiments.probes.fork_method import Fork
from experiments.probes.probe import Probe
from experiments.progress import stderr, token_progress
from experiments.settings.config import Config
from experiments.settings.config_files import validate
from lm.model.transformer import Transformer

_DATA = {"source": "builtin:python-docs", "prompt_tokens": 32, "limit": 16}


class _Changed(TextMetric):
    is_share = True

    def __call__(self, row: Any) -> float:
        return float(row.changed)


def fork(
    model: str | Path,
    *,
    strategies: Sequence[str] = ("greedy", "top_p(0.95)"),
    steps: Sequence[int] | None = None,
    data: dict[str, Any] | None = None,
    max_new_tokens: int = 64,
    seed: int = 0,
    dtype: str = "auto",
    quiet: bool = False,
) -> Probe:
    """Force the likeliest other token at one step, keep the random numbers, and compare what follows.

    `steps` count from 0, and default to the start of each quarter. `data` holds keys of a config's `data`.
    """
    config, arm = _prepare(model, data, strategies=strategies, max_new_tokens=max_new_tokens, seed=seed, dtype=dtype)
    steps = sorted(set(steps or (max_new_tokens * quarter // 4 for quarter in range(4))))
    if any(cell.search for cell in config.cells) or not 0 <= steps[0] <= steps[-1] < max_new_tokens - 1:
        raise ExperimentError(
            f"fork takes strategies without a search method, and steps from 0 to {max_new_tokens - 2}"
        )
    cells = {
        (cell.label, at): dataclasses.replace(cell, search=Fork(at)) for cell in config.cells for at in (-1, *steps)
    }
    texts = _generate(config, arm, Grid(cells.values()), _loader(arm), quiet)
    rows = []
    for (label, step), prompt in itertools.product([key for key in cells if key[1] >= 0], arm.prompts):
        plain, forked = (texts[cells[label, at].label, prompt.prompt_id][step + 1 :] for at in (-1, step))
        if differs := [a != b for a, b in itertools.zip_longest(plain, forked)]:
            shared = len(set(plain) & set(forked)) / len({*plain, *forked})
            rows.append((label, step, prompt.prompt_id, np.mean(differs), shared, differs))
    if not rows:
        raise ExperimentError("every text ended before its fork. Choose earlier steps")
    forks = pd.DataFrame(rows, columns=["strategy", "step", "prompt_id", "changed", "shared", "differs"])
    table = _summarise(forks, ["strategy", "step"], overlap=("shared", "mean"))
    by_distance = {
        str(label): np.nanmean(list(itertools.zip_longest(*own, fillvalue=np.nan)), axis=1)
        for label, own in forks.groupby("strategy")["differs"]
    }
    note = (
        "changed: the share of later positions with another token. overlap: the share of the distinct later tokens "
        "that both texts have. Brackets are 95% intervals over prompts."
    )
    return Probe("fork", table, figures.fork(table, by_distance), note)


def determinism(
    model: str | Path,
    *,
    batch_sizes: Sequence[int] = (16, 4, 1),
    dtypes: Sequence[str] = ("float32", "bfloat16"),
    data: dict[str, Any] | None = None,
    max_new_tokens: int = 64,
    quiet: bool = False,
) -> Probe:
    """How often greedy text differs from that of the first dtype and batch size, and how close the call was."""
    settings = list(itertools.product(dict.fromkeys(dtypes), dict.fromkeys(batch_sizes)))
    if len(settings) < 2:
        raise ExperimentError("determinism needs two or more batch sizes or dtypes")
    config, arm = _prepare(model, data, strategies="greedy", max_new_tokens=max_new_tokens)
    configs = [validate(Config, config.model_dump() | {"dtype": dtype, "batch_size": size}) for dtype, size in settings]
    if max(batch_sizes) > len(arm.prompts):
        raise ExperimentError(f"a batch of {max(batch_sizes)} needs as many prompts, and there are {len(arm.prompts)}")
    load = _loader(arm)
    reference, *others = (_generate(own, arm, config.cells, load, quiet) for own in configs)
    rows = []
    for setting, texts in zip(settings[1:], others, strict=True):
        for prompt in arm.prompts:
            first, second = (own["greedy", prompt.prompt_id] for own in (reference, texts))
            step = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)
            margin = math.nan
            if step is not None:
                context = [prompt.tokens + first[:step]] * 2
                kept, taken = lm.score(load(dtypes[0]), context, [[first[step]], [second[step]]])
                margin = abs(float(kept.logprobs[0] - taken.logprobs[0]))
            rows.append((*setting, prompt.prompt_id, step is not None, step, margin))
    columns = ["dtype", "batch_size", "prompt_id", "changed", "step", "margin"]
    changes = pd.DataFrame(rows, columns=columns).astype({"step": float})
    medians = {"median_step": ("step", "median"), "median_margin": ("margin", "median")}
    table = _summarise(changes, columns[:2], **medians, largest_margin=("margin", "max"))
    note = (
        f"changed: the share of texts that differ from {dtypes[0]} at batch size {batch_sizes[0]}, with its 95% "
        "interval. The margin is the gap between the two tokens at the first difference, in nats under the reference."
    )
    return Probe("determinism", table, figures.determinism(changes, max_new_tokens), note)


def _prepare(model: str | Path, data: dict[str, Any] | None, **settings: Any) -> tuple[Config, Arm]:
    config = validate(Config, {"model": str(model), "data": _DATA | (data or {}), **settings})
    return config, prepare_arms(config, datetime.datetime.now())[0]


def _loader(arm: Arm) -> Callable[[str], Transformer]:
    """Loads the model once in each dtype."""
    return functools.cache(lambda dtype: arm.checkpoint.load(dtype, arm.lineup.placement))


def _generate(
    config: Config, arm: Arm, cells: Grid, load: Callable[[str], Transformer], quiet: bool
) -> dict[Any, list[int]]:
    """Each continuation's ids, by its cell's label and its prompt's id."""
    blocks = plan_or_refuse(arm.lineup, arm.prompts, cells, config)
    maker = RowMaker(arm.lineup, arm.lineup.decoder(lambda _: load(config.dtype)), arm.variant.name)
    with token_progress(stderr(quiet), "Generating", len(arm.prompts) * len(cells) * config.max_new_tokens) as advance:
        batches = maker.batches(blocks, advance)
        return {(row["strategy"], row["prompt_id"]): row["tokens"].tolist() for rows in batches for row in rows}


def _summarise(rows: pd.DataFrame, keys: list[str], **others: Any) -> pd.DataFrame:
    """For each group, the mean of `changed` with its interval, and `others` as `DataFrame.agg` takes them."""
    groups = rows.groupby(keys, sort=False)
    cells = rows[["prompt_id", "changed"]].assign(model="", variant="", strategy=groups.ngroup())
    changed = measure(cells, [_Changed]).cells[["value", "ci_low", "ci_high"]]
    table = groups.agg(**others, n=("prompt_id", "size")).reset_index()
    return pd.concat(
        [table[keys], changed.set_axis(["changed", "changed_low", "changed_high"], axis=1), table.drop(columns=keys)],
        axis=1,
    )
