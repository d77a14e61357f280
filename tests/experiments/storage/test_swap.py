"""A redo that is cut short at any change to a file leaves each cell whole."""

import itertools
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from analysis.runs.folder import RunFolder
from experiments import ExperimentError, load_config, run
from tests.experiments.runs import KEY, go, rows


class Killed(BaseException):
    pass


def texts(frame):
    return frame.sort_values(KEY).groupby("strategy").text.agg(list).to_dict()


def test_a_redo_that_is_killed_anywhere_leaves_the_old_cells_or_the_new(study, monkeypatch):
    go(out="old"), go("seed=1", out="new")
    old, new, config = texts(rows("old")), texts(rows("new")), load_config(study, ["seed=1"])
    assert old["top_p(0.95)"] != new["top_p(0.95)"]
    seen = []
    for allowed in itertools.count():
        out, changes = shutil.copytree("old", f"killed-{allowed}"), itertools.count(-allowed)

        def deadly(change, changes=changes):
            def call(path, *rest, **named):
                """Once it is dead, the process changes nothing more."""
                if Path(path).exists() and ".lock" not in str(path) and next(changes) >= 0:
                    raise Killed
                return change(path, *rest, **named)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "rename", "unlink"):
                patch.setattr(os, name, deadly(getattr(os, name)))
            try:
                run(config, out, redo="top_p", report=False, quiet=True)
                break
            except Killed:
                pass
        found = texts(RunFolder(out).generations())
        assert found in (old, new)
        seen.append(found == new)
        if found == old:  # the folder still knows which seed made its rows
            with pytest.raises(ExperimentError, match="seed was 0, now 1"):
                go("seed=1", out=out)
        run(config, out, redo=[] if found == new else "top_p", report=False, quiet=True)
        pd.testing.assert_frame_equal(rows(out)[[*KEY, "text"]], rows("new")[[*KEY, "text"]])
        assert not list(Path(out).glob("pending/*/*.parquet"))
    assert seen == sorted(seen) and seen.count(False) > 5 and seen.count(True) > 5
