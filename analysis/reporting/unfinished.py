"""Measures what an unfinished run has stored so far, as far as that needs neither a model, a plug-in nor a sandbox."""

import dataclasses

import pandas as pd

from analysis.answers.grading import Grading
from analysis.answers.readers import READERS
from analysis.measuring.measurement import Measurements, measure_with
from analysis.metrics.base.texts import Texts
from analysis.metrics.catalogue import METRICS, find_metrics, samples_used
from analysis.runs.results import Run


def measured_so_far(run: Run) -> Measurements | None:
    """None if the run has stored nothing that its present config asks for."""
    if run.manifest["kind"] != "run" or not run.folder.generation_files():
        return None
    rows, settings = run.folder.rows(), run.manifest["measuring"]
    if rows.empty:
        return None
    grader, columns = settings.get("grader", "number"), set(rows.columns)
    if grader not in READERS or grader in run.manifest["plugins"]:
        grader, columns = None, columns - {"answer"}
    names = (name for name in settings["metrics"] if name not in run.manifest["plugins"])
    built_in = find_metrics(name for name in names if name in METRICS or samples_used(name))
    metrics = {
        name: metric for name, metric in built_in.items() if set(metric.reads) <= columns and not metric.looks_at_code
    }
    if settings.get("reward"):  # it is not stored, and they would rank by something else
        metrics = {name: metric for name, metric in metrics.items() if "reward" not in metric.may_read}
    grading = Grading(settings["answer_pattern"], grader=grader, choice_form=settings.get("choice_form"))
    metrics = metrics or {"length": METRICS["length"]}
    blank = Texts(pd.DataFrame(), None, grading, settings.get("bleu_tokenizer", "13a"))
    return Measurements.joined(
        measure_with(of_model, metrics, dataclasses.replace(blank, tokenizer=run.folder.tokenizer(str(model))))
        for model, of_model in rows.groupby("model", sort=False)
    )
