"""Noting the files that a process reads and writes, and keeping its writes away from the user's files."""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import marshal
import os
import re
import time
from typing import Any

from . import gate, tap, tree
from .noting import NOTES, TRIAL, append, is_muted, note
from .places import FOLDERS, Places, is_under

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
MOST_FILES, _MOST_FOLDERS = 1000, 100
ANEW, KEPT, RENAMED = "anew", "kept", "renamed"
"""How a file is written: from empty, with its content kept, or by moving a whole file into its place."""
_METRICS_FILE = re.compile(r"tfevents|\.(csv|tsv|jsonl|ndjson|json|txt|log)$")
_open = open


class Watch:
    def __init__(self, scratch: str) -> None:
        with _open(f"{scratch}/pinned", "rb") as file:
            workdir, self._pinned = marshal.load(file)
        self.places = Places(scratch, workdir, json.loads(os.environ.get(FOLDERS, "{}")))
        self._noted: set[tuple[str, str]] = set()
        self._counts: dict[tuple[str, bool, bool], int] = collections.Counter()

    def _is_news(self, kind: str, path: str) -> bool:
        if (kind, path) in self._noted:
            return False
        if not (path.endswith(".py") or ("written", path) in self._noted):
            is_cache = path in self.places.caches
            group = kind, is_cache, path.endswith(CONFIG_SUFFIXES)  # so that a dataset does not crowd out a config
            self._counts[group] += 1
            if self._counts[group] > (_MOST_FOLDERS if kind == "listed" else MOST_FILES):
                if self._counts[group] == MOST_FILES + 1 and kind == "read" and not is_cache:
                    note("many")
                return False
        self._noted.add((kind, path))
        return True

    def read(self, file: Any, kind: str = "read") -> None:
        """A file is `opened` if it may also be written, and `named` if it only stands in the trial's command."""
        if (path := self.places.locate(file)) and self._is_news(kind, path):
            try:
                status = os.stat(path)
            except OSError:
                note(kind, path, None)
            else:
                if os.path.isfile(path):
                    note(kind, path, [status.st_size, status.st_mtime_ns, status.st_ctime_ns])

    def listed(self, folder: Any) -> None:
        if (path := self.places.locate(os.path.join(os.fsdecode(folder), "_"))) and self._is_news("listed", path):
            note("listed", os.path.dirname(path))

    def wrote(self, file: Any, how: str = ANEW) -> None:
        path = self.places.locate(file)
        begins_anew = path is not None and how != KEPT and ("read", path) not in self._noted
        if how != KEPT and "tfevents" not in str(file):  # TensorBoard opens it anew while it holds its lock
            self.replaces(file)
        if how == RENAMED:
            self.changes_entry(file)
        else:
            self.changes_content(file, keeps_content=how == KEPT)
        name = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""  # noqa: UP038, RUF100
        if _METRICS_FILE.search(name) and self._is_news("metrics_file", absolute := os.path.abspath(name)):
            note("metrics_file", absolute, not is_muted(), begins_anew)
            gate.has_new_writers = True
        if path and not self.places.is_own(path) and self._is_news("written", path):
            self._enter_in_ledger(path, how)
            note("written", path, how)

    def replaces(self, file: Any) -> None:
        """A save may be about to begin."""
        if tap.current and isinstance(file, (str, bytes, os.PathLike)):  # noqa: UP038, RUF100
            path = self.places.locate(file)
            if (path and path not in self.places.caches) or is_under(
                os.path.realpath(os.fsdecode(file)), self.places.trial_dir
            ):
                tap.current.on_write()

    def made_folder(self, folder: Any) -> None:
        """The ledger gets it, since the folder that holds it then is an output, and its listing no input."""
        if (path := self.places.locate(folder)) and not os.path.lexists(path):
            self.changes_entry(path)
            if not self.places.is_own(path):
                self._enter_in_ledger(path, ANEW)

    def _enter_in_ledger(self, path: str, how: str) -> None:
        append(f"{self.places.scratch}/written", [path, os.environ.get(TRIAL), time.time(), how])

    def changes_content(self, file: Any, keeps_content: bool) -> None:
        if path := self.places.locate(file):
            if not self.places.is_own(path):
                self._protect(path)
            elif not tree.make_own(self.places, path, keeps_content):
                self._refuse(os.path.realpath(path))

    def changes_entry(self, file: Any) -> None:
        if path := self.places.locate(file):
            if self.places.is_own(path):
                tree.make_parents_own(self.places, path)
            else:
                self._protect(path)

    def _protect(self, path: str) -> None:
        """A file of the user's can be reached from a tree by its absolute path."""
        places = self.places
        if not (is_under(path, places.protected) and os.path.exists(path)) or is_under(path, *places.shared):
            return
        is_older = os.stat(path).st_mtime_ns < os.stat(f"{places.scratch}/pinned").st_mtime_ns
        is_output = any(is_under(output, path) for output in places.outputs) or path in places.caches
        if is_older and not is_output:
            self._refuse(path)

    def _refuse(self, path: str) -> None:
        note("refused", path)
        raise PermissionError(errno.EACCES, "ray-sweeps does not let a trial change this file", path)

    def edited(self, file: Any) -> bytes | None:
        """The launch's version of a file that is about to be read, if the user has changed it since."""
        path = self.places.locate(file)
        if path and self.places.is_own(path) and path.endswith((".py", *CONFIG_SUFFIXES)):
            path = os.path.realpath(path)
        if path is None or path not in self._pinned or ("written", path) in self._noted:
            return None
        first = ("read", path) not in self._noted
        self._noted |= {("read", path), ("read", self.places.locate(file) or path)}
        same = False
        with contextlib.suppress(OSError), _open(path, "rb") as now:
            same = now.read() == self._pinned[path]
        if not same and self._may_be_a_trials(path):
            note("opened", path, None)
            return None
        if first:
            note("pinned", path)
        return None if same else self._pinned[path]

    def is_a_trials(self, file: Any) -> bool:
        """Whether a trial of this launch wrote it, outside any tree."""
        if (path := self.places.locate(file)) is None or self.places.is_own(path):
            return False
        with _open(f"{self.places.scratch}/written", "rb") as ledger:
            return any(line.startswith(f"[{json.dumps(path)},".encode()) for line in ledger)

    def _may_be_a_trials(self, path: str) -> bool:
        """Whether a trial wrote it, or a program that this trial started may have."""
        if self.is_a_trials(path):
            return True
        with contextlib.suppress(OSError, KeyError):
            return (
                not self.places.root
                and os.stat(path).st_ctime_ns >= os.stat(os.environ[NOTES] + ".spawned").st_mtime_ns
            )
        return False


watch: Watch | None = None
