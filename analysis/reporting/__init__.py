"""The report: one HTML page that opens offline, and its figures as files."""

from pathlib import Path

from analysis.runs.files import Place
from analysis.runs.results import Folders


def report(folders: Folders, out: Place | None = None) -> Path:
    """Write the report of one or more run folders, finished or not, and return its path.

    That is `report.html` in the first folder, with the figures in `figures/`, or else the file `out`.
    """
    from analysis.reporting.page import write_report  # matplotlib is slow to import, and only this needs it

    return write_report(folders, out)
