"""Finding the files that hold a trial's metrics: those that `metric.file` names, or else TensorBoard's."""

import glob
import heapq
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.worker.folder.sharing import SharedFiles
from sweeps.worker.metrics.rows import Origin, Row
from sweeps.worker.metrics.tables import TableFile
from sweeps.worker.metrics.tensorboard import EventFile

_SECONDS_BETWEEN_LOOKS = 0.2
_EVENTS = "*tfevents*"


class MetricFiles:
    def __init__(
        self,
        pattern: str | None,
        cwd: str,
        trial_dir: str,
        shared: SharedFiles | None,
        has_ranks: bool = False,
        in_tree: bool = False,
        metric: str = "",
    ) -> None:
        """With `has_ranks`, other ranks may write files of their own beside this one's."""
        self._takes_unnoted, self._metric = not has_ranks, metric
        self._cwd, self._trial_dir, self._shared = cwd, trial_dir, shared
        self._source = "file" if pattern else "tensorboard"
        given = os.path.expanduser(pattern or f"${{trial_dir}}/**/{_EVENTS}")
        # What a trial writes in its tree ends up in its folder, so ${trial_dir} stands for both.
        own = (given.replace("${trial_dir}", glob.escape(top)) for top in [trial_dir, *[cwd] * in_tree])
        self.patterns = list(dict.fromkeys(os.path.normpath(os.path.join(glob.escape(cwd), each)) for each in own))
        self._noted: dict[str, bool] = {}
        self._next_look = 0.0
        self._readers: dict[str, EventFile | TableFile] = {}
        # Of another trial, or of an attempt that was cut short. Only what is added to a table can be this trial's.
        # A write to a link in the trial's tree puts a copy in its place, so a link counts under both names.
        older = (name for path in self._matches() for name in _names_of(path))
        self._older = {path: _version(path) for path in older}
        self._waiting = {path: self._reader(path) for path in self._older if "tfevents" not in os.path.basename(path)}

    def note(self, path: str, is_first_rank: bool, begins_anew: bool) -> None:
        """A process of the trial has opened this file for writing. If that `begins_anew`, no older row is left."""
        self._noted[path := os.path.realpath(path)] = is_first_rank
        if begins_anew:
            self._older.pop(path, None)
            self._waiting.pop(path, None)

    def _matches(self) -> list[Path]:
        try:
            return [path for each in self.patterns for match in Path("/").glob(each[1:]) for path in _files_at(match)]
        except (OSError, ValueError):  # the script has just deleted a folder
            return []

    def _is_own(self, path: str) -> bool:
        if path in self._noted:
            return self._noted[path]
        if not self._takes_unnoted:
            return False
        return self._older.get(path) != _version(path) and not (self._shared and self._shared.is_anothers(path))

    def _reader(self, path: str) -> EventFile | TableFile:
        is_events = "tfevents" in os.path.basename(path)
        name = os.path.dirname(path) if is_events else path
        top = next(
            (top for top in map(os.path.realpath, (self._trial_dir, self._cwd)) if Path(name).is_relative_to(top)), ""
        )
        origin = Origin(self._source, name.removeprefix(top).lstrip("/") if top else name)
        return EventFile(path, origin) if is_events else TableFile(path, origin, path in self._older, self._metric)

    @property
    def paths(self) -> list[str]:
        return list(self._readers)

    def exist(self) -> bool:
        self._find()
        return bool(self._readers)

    def _find(self) -> None:
        noted = [path for path in self._noted if self._source != "file" and "tfevents" in os.path.basename(path)]
        for path in [*sorted(map(os.path.realpath, self._matches())), *noted]:
            if path not in self._readers and self._is_own(path):
                self._readers[path] = self._waiting.pop(path) if path in self._waiting else self._reader(path)

    def rows(self, ended: bool, is_waiting: bool = False) -> Iterator[Row]:
        """The rows of several writers come in the order of their times. A script that `is_waiting` adds to no row."""
        if ended or is_waiting or time.monotonic() > self._next_look:
            began = time.monotonic()
            self._find()
            self._next_look = began + max(_SECONDS_BETWEEN_LOOKS, 20 * (time.monotonic() - began))
            if ended and not self._readers:  # no hook sees the writes of a program in another language
                self._takes_unnoted = True
                self._find()
            timed = heapq.merge(
                *(reader.rows(ended, is_waiting) for reader in self._readers.values()), key=lambda pair: pair[0]
            )
            yield from (row for _, row in timed)


def _files_at(match: Path) -> list[Path]:
    """A folder stands for the event files in it."""
    return list(match.rglob(_EVENTS)) if match.is_dir() else [match]


def _names_of(path: Path) -> list[str]:
    return [os.path.realpath(path), os.path.join(os.path.realpath(path.parent), path.name)]


def _version(path: str) -> Any:
    try:
        return (status := os.stat(path)).st_size, status.st_mtime_ns
    except OSError:
        return None
