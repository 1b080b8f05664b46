"""The files of a Ray Tune experiment, written with no import of Ray, which would add a second to every sweep.

Only the snapshot's layout is private to Ray. tests/scripts/test_ray_trainables.py pins it, and each trial's result.json
and TensorBoard's files hold the same without it.
"""

import io
import json
import math
import operator
import pickle
import pkgutil
import struct
from statistics import fmean
from typing import Any

from sweeps.worker.metrics.tensorboard import import_tensorboardx

_NOWHERE = {"storage_fs_path": "/dev/null", "experiment_dir_name": "sweep"}


def experiment_files(trials: list[dict[str, Any]]) -> dict[str, bytes]:
    """`trials` are those of `tune_trials`."""
    files = {}
    for trial in trials:
        lines = "".join(f"{json.dumps(result)}\n" for result in trial["results"])
        files[f"{trial['name']}/result.json"] = lines.encode()
        files[f"{trial['name']}/events.out.tfevents.sweep"] = _events(trial)
        if trial["error"]:
            files[f"{trial['name']}/error.txt"] = trial["error"].encode(errors="replace")
    snapshot = {"trial_data": [(json.dumps(_state(each)), json.dumps(_run_metadata(each))) for each in trials]}
    return files | {"experiment_state-sweep.json": json.dumps(snapshot).encode()}


def _events(trial: dict[str, Any]) -> bytes:
    """tensorboardX's own writer would start a thread for each file."""
    event, file = import_tensorboardx().proto.event_pb2.Event, io.BytesIO()
    from tensorboardX.record_writer import masked_crc32c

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


class _Named:
    """Unpickles as the object of this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self._name,)


class _Made:
    """Unpickles as the result of a call, with these attributes."""

    def __init__(self, name: str, *arguments: Any, **attributes: Any) -> None:
        self._call, self._attributes = (_Named(name), *arguments), attributes

    def __reduce__(self) -> Any:
        return operator.call, self._call, self._attributes or None

    @property
    def hex(self) -> str:
        return pickle.dumps(self).hex()

    @property
    def tagged(self) -> dict[str, str]:
        """As Tune's JSON decoder takes an object."""
        return {"_type": "CLOUDPICKLE_FALLBACK", "value": self.hex}


def _state(trial: dict[str, Any]) -> dict[str, Any]:
    """ExperimentAnalysis fills in where the storage lies."""
    kind = _Named("ray.train._internal.storage:StorageContext")
    return {
        "trainable_name": "sweep",
        "trial_id": trial["name"],
        "custom_trial_name": trial["name"],
        "relative_logdir": trial["name"],
        "config": trial["config"],
        "evaluated_params": trial["config"],
        "status": "ERROR" if trial["error"] else "TERMINATED",
        "storage": _Made("builtins:object.__new__", kind, trial_dir_name=trial["name"], **_NOWHERE).tagged,
        "placement_group_factory": _Made("ray.tune:PlacementGroupFactory", [{"CPU": 1}]).hex,
    }


def _run_metadata(trial: dict[str, Any]) -> dict[str, Any]:
    analysis, last = {}, trial["last"]
    for name in (name for name, value in last.items() if isinstance(value, int | float)):
        values = [result[name] for result in trial["results"] if name in result] or [last[name]]
        means = {"avg": values, "last-5-avg": values[-5:], "last-10-avg": values[-10:]}
        analysis[name] = {"min": min(values), "max": max(values), "last": last[name]}
        analysis[name] |= {key: fmean(part) if math.isfinite(sum(part)) else math.nan for key, part in means.items()}
    saved = trial["checkpoint"] and _Made("ray.tune:Checkpoint", *trial["checkpoint"])
    result = saved and _Made("ray.train._internal.session:_TrainingResult", saved, last)
    kept = {"_checkpoint_results": [result] if result else [], "_latest_checkpoint_result": result}
    manager = _Made("ray.train._internal.checkpoint_manager:_CheckpointManager", None, **kept)
    return {
        "last_result": last,
        "metric_analysis": analysis,
        "error_filename": "error.txt" if trial["error"] else None,
        "checkpoint_manager": manager.tagged,
    }
