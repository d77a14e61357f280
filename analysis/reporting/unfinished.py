"""Measures what an unfinished run has stored so far, as far as that needs neither a model nor a plug-in."""

import pandas as pd

from analysis.keys import CELL
from analysis.measuring.measurement import measure_with
from analysis.metrics.base.answers import Task
from analysis.metrics.catalogue import METRICS, find_metric, samples_needed
from analysis.runs.folder import parts, read_cells, read_generations, read_parquet
from analysis.runs.results import Run


def estimates_so_far(run: Run) -> pd.DataFrame | None:
    """None if it has stored nothing. The folder may also hold rows of an earlier, larger config, which do not count."""
    if run.manifest["kind"] != "run" or not parts(run.folder / "generations"):
        return None
    arm, settings = CELL[:2], run.manifest["measuring"]
    prompts = read_parquet(run.folder / "prompts.parquet", [*arm, "prompt_id", "prompt", "answer"]).to_pandas()
    rows = read_generations(run.folder).merge(prompts).sort_values(["prompt_id", "sample"])
    rows = read_cells(run.folder)[CELL].merge(rows[rows["sample"] < settings["samples"]])
    known = {name: find_metric(name) for name in settings["metrics"] if name in METRICS or samples_needed(name) > 1}
    metrics = {name: metric for name, metric in known.items() if set(metric.reads) <= set(rows.columns)}
    task = Task(settings["answer_pattern"])
    return None if rows.empty else measure_with(rows, metrics or {"length": METRICS["length"]}, task).estimates
