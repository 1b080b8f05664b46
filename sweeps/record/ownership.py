"""Which files of a folder a sweep wrote. It deletes, moves and replaces no others."""

import json
import os
import re
from collections.abc import Iterable

from sweeps.digests import checksum
from sweeps.errors import InputError
from sweeps.record.checkpoints import BEST, CHECKPOINTS, REFIT
from sweeps.record.journal import RECORD, has_record
from sweeps.record.requests import REQUESTS
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.spec.schema import SweepFile
from sweeps.spec.task.config_file import SUFFIXES

TRIAL_DIRS, TREES = "trials", ".trees"
BEST_CONFIG, EXPERIMENT = "best_config", "tune/sweep"
REPORTS = (
    "trials.csv", "epochs.csv", "runs.csv", "workers.csv", "confirmation.csv", "best.yaml", BEST, REFIT, "report.html",
    "next.yaml", *(f"{BEST_CONFIG}{suffix}" for suffix in SUFFIXES),
)  # fmt: skip
_OF_A_TRIAL = r"t\d{4,}([.-].*)?"
_SUBFOLDERS = {  # with the pattern of our own entries. The record is last: it vouches for the others
    CHECKPOINTS: rf"{_OF_A_TRIAL}|\..*\.partial",
    TRIAL_DIRS: _OF_A_TRIAL,
    TREES: _OF_A_TRIAL,
    "tune": r"launch-\d+.*|sweep",
    "logs": r"trials|launch-\d+\.log",
    REQUESTS: r".*\.(request|answer|stop)",
    RECORD: r"format\.json|launch-.*\.jsonl|\..*\.partial",
}
OURS = (*REPORTS, *_SUBFOLDERS)
_MANIFEST = ".reports.json"


def refuse_to_overwrite(folder: Folder) -> None:
    """For a folder that holds no record."""
    present = folder.list("")
    taken = [name for name in REPORTS if name in present]
    taken += [name for name in (CHECKPOINTS, "tune") if name in present and folder.list(name)]
    taken += [f"{top}/{name}" for top in (TRIAL_DIRS, "logs") if top in present for name in _ours_in(folder, top)]
    if taken:
        raise InputError(
            f"{folder.shown} holds a {taken[0]} that no sweep wrote. Choose an empty folder with --output."
        )


def _ours_in(folder: Folder, top: str) -> list[str]:
    return sorted(name for name in folder.list(top) if re.fullmatch(_SUBFOLDERS[top], name))


def reports_of(record: Record) -> list[str]:
    """The reports that this sweep can have written into its own folder."""
    files, trials = [launch.file for launch in record.launches], record.trials.values()
    has = {
        BEST: any(trial.runner.gives_weights for trial in trials),
        REFIT: any(file.refit for file in files),
        "runs.csv": any(file.average_over for file in files),
        "confirmation.csv": any(file.confirm for file in files),
    }
    return [name for name in REPORTS if has.get(name, BEST_CONFIG not in name)] + best_configs(files)


def best_configs(files: Iterable[SweepFile]) -> list[str]:
    return sorted({BEST_CONFIG + os.path.splitext(file.config)[1].lower() for file in files if file.config})


def results_in(folder: Folder, record: Record) -> list[str]:
    """All that the sweep wrote. A subfolder stands for its entries if they are all the sweep's."""
    present = folder.list("")
    names = [name for name in reports_of(record) if name in present]
    for top in (top for top in _SUBFOLDERS if top in present):
        ours = _ours_in(folder, top)
        names += [top] if len(ours) == len(folder.list(top)) else [f"{top}/{name}" for name in ours]
    return names


class ReportFolder:
    """Where reports go. Outside the sweep's own folder, a manifest tells the earlier reports from the user's files."""

    @classmethod
    def of(cls, source: Folder, target: Folder, record: Record) -> "ReportFolder":
        return cls(target, reports_of(record), is_own=target.root == source.root)

    def __init__(self, target: Folder, names: list[str], is_own: bool = False) -> None:
        self._target, self._is_own, self._ours = target, is_own, names
        self._written: dict[str, list[str]] = {}
        if self._is_own:
            return
        if has_record(target):
            raise InputError(f"{target.shown} holds another sweep's results. Choose another folder with --output.")
        self._written = json.loads(target.read(_MANIFEST) or b"{}")
        for name in self._ours:
            if (data := target.read(name)) is not None and checksum(data) not in self._written.get(name, ()):
                raise InputError(
                    f"{target.shown} holds a {name} that no report wrote. Move it, or choose another --output."
                )

    def write(self, name: str, data: bytes) -> None:
        if not self._is_own:  # first, and with the checksum before, so that a kill leaves nothing unknown
            self._written[name] = [*self._written.get(name, [])[-1:], checksum(data)]
            self._target.write(_MANIFEST, json.dumps(self._written).encode())
        self._target.write(name, data)

    def withdraw(self, name: str) -> None:
        """Deletes a report that describes an earlier winner."""
        if name in self._ours and name in self._target.list(""):
            self._target.delete(name)
