"""All that a finished run knows of each text, in one table."""

import pandas as pd

from analysis.keys import CELL, ROW
from analysis.runs import schema
from analysis.runs.files import read_parquet
from analysis.runs.folder import RunFolder, as_in_csv
from analysis.runs.results import Run

_FIRST = [*CELL, "method", "prompt_id", "sample", "prompt", "text", "verdict"]


def texts_of_run(folder: RunFolder) -> pd.DataFrame:
    """A parameter or a metric whose name is taken, as `entropy` is, has `_parameter` or `_metric` after it."""
    folder.estimates()  # raises if the run is not finished
    measured = read_parquet(folder.path / schema.TEXT_METRICS).to_pandas()
    rows = folder.rows()
    if rows.empty:  # its metrics force given text, and have a row for each prompt
        rows = measured[ROW].merge(folder.prompts())
    rows = rows.merge(measured, how="left", on=ROW, suffixes=("", "_metric"))
    cells = folder.cells().set_index(CELL).reindex(as_in_csv(rows[CELL])).reset_index(drop=True)
    rows = rows.merge(cells, left_index=True, right_index=True, suffixes=("", "_parameter"))
    if len(settings := Run("", folder, folder.manifest()).settings):
        rows = rows.merge(settings, how="left", on=["model", "strategy"], suffixes=("_parameter", ""))
    first = [column for column in _FIRST if column in rows]
    return rows[[*first, *rows.columns.drop(first)]]
