"""`results.tune`."""

import shutil
import tempfile
import weakref
from pathlib import Path

from ray.tune import ExperimentAnalysis, ResultGrid

from sweeps.collectors.tune_trials import SCORE

__all__ = ["ResultGrid", "result_grid"]


def result_grid(files: dict[str, bytes], maximize: bool) -> ResultGrid:
    """From a temporary copy of an experiment's files, so that the results folder is not written."""
    folder = Path(scratch := tempfile.mkdtemp(), "sweep")
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    grid = ResultGrid(ExperimentAnalysis(folder, default_metric=SCORE, default_mode="max" if maximize else "min"))
    weakref.finalize(grid, shutil.rmtree, scratch, ignore_errors=True)
    return grid
