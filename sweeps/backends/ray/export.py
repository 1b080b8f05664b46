"""A sweep as one Ray Tune experiment, for ExperimentAnalysis, ResultGrid and TensorBoard."""

import io
import json
import math
import shutil
import struct
import tempfile
import weakref
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune import ResultGrid

from sweeps.backends.ray import private
from sweeps.collectors.tune_trials import SCORE
from sweeps.worker.metrics.tensorboard import import_tensorboardx

__all__ = ["ResultGrid", "result_grid", "write_experiment"]

_tensorboardx = import_tensorboardx()


def write_experiment(folder: Path, trials: list[dict[str, Any]]) -> None:
    """`trials` are those of `collectors.tune_trials`."""
    for trial in trials:
        (own := folder / trial["name"]).mkdir(parents=True)
        (own / "result.json").write_text("".join(f"{json.dumps(result)}\n" for result in trial["results"]))
        (own / "events.out.tfevents.sweep").write_bytes(_events(trial))
        if trial["error"]:
            (own / "error.txt").write_text(trial["error"], errors="replace")
    saved = (trial["checkpoint"] and tune.Checkpoint(*trial["checkpoint"]) for trial in trials)
    private.write_experiment_state(str(folder), [trial | {"checkpoint": next(saved)} for trial in trials])


def _events(trial: dict[str, Any]) -> bytes:
    """tensorboardX's own writer starts a thread for each file."""
    from tensorboardX.record_writer import masked_crc32c

    event, file = _tensorboardx.proto.event_pb2.Event, io.BytesIO()
    events = [event(wall_time=trial["began"], file_version="brain.Event:2")]
    for result in trial["results"]:
        events.append(event(wall_time=trial["began"] + result["time_total_s"], step=result["training_iteration"]))
        for name, value in result.items():
            if isinstance(value, float) and math.isfinite(value):
                events[-1].summary.value.add(tag=f"ray/tune/{name}", simple_value=value)
    for data in (each.SerializeToString() for each in events):
        for part in (struct.pack("<Q", len(data)), data):
            file.write(part + struct.pack("<I", masked_crc32c(part)))
    return file.getvalue()


def result_grid(trials: list[dict[str, Any]], maximize: bool) -> ResultGrid:
    """From a temporary copy, so that it is of this moment, and the results folder is not written."""
    write_experiment(folder := Path(scratch := tempfile.mkdtemp(), "sweep"), trials)
    grid = ResultGrid(tune.ExperimentAnalysis(folder, default_metric=SCORE, default_mode="max" if maximize else "min"))
    weakref.finalize(grid, shutil.rmtree, scratch, ignore_errors=True)
    return grid
