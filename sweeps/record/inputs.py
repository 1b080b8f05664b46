"""Today's versions of the files that recorded trials read."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from sweeps.digests import DECLARED, IMPORTED, TASK, Digests, Versions, checksum, files_under, nearest_files
from sweeps.record import format_1
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.spec.sweep import Draft, Sweep
from trainables.task.loading import BUILT_IN, is_path

_MOST_NAMED = 200
_DATA_SUFFIXES = (  # of formats that libraries read in C code, or behind a cache
    *(".csv", ".tsv", ".txt", ".jsonl", ".gz", ".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".nc", ".npy", ".npz"),
    *(".bin", ".dat", ".db", ".sqlite", ".mdb", ".safetensors", ".tfrecord", ".png", ".jpg", ".jpeg", ".wav", ".flac"),
)


class Inputs:
    def __init__(self, record: Record, draft: Draft, pinned: Mapping[str, bytes], in_tree: bool) -> None:
        self._record, self._draft, self._digests = record, draft, Digests(pinned, str(draft.workdir))
        self.today: Versions = {}
        self.declared = {TASK: draft.code.digest_in_tree if in_tree else draft.code.digest}
        self.in_tree = in_tree
        for entry in filter(None, [*draft.file.depends_on, draft.file.config]):
            self.declared |= self._declare(entry)

    def _declare(self, entry: str) -> Versions:
        top = os.path.normpath(self._draft.workdir / os.path.expanduser(entry))
        names = [os.path.relpath(each, self._draft.workdir) for each in files_under(top)]
        own = {
            DECLARED + name: self.digest(name) for name in names if name not in self._record.written or len(names) == 1
        }
        # The folder's own entry notices a file that comes or goes.
        listing = {
            DECLARED + os.path.relpath(top, self._draft.workdir) + "/": checksum(ascii(sorted(own.items())).encode())
        }
        return own if not os.path.isdir(top) else own | listing if len(own) <= _MOST_NAMED else listing

    def digest(self, name: str) -> str:
        if name not in self.today:
            self.today[name] = self._digests.of(self._path_of(name))
        return self.today[name]

    def _path_of(self, name: str) -> str:
        if name.startswith(IMPORTED):
            paths = (os.path.abspath(os.path.join(each, name.removeprefix(IMPORTED))) for each in sys.path)
            return next(filter(os.path.exists, paths), "")
        return os.path.normpath(self._draft.workdir / name) + "/" * name.endswith("/")

    def is_out_of_sight(self, name: str) -> bool:
        """Of a file that a trial read: whether only the nodes have it."""
        return name.startswith((IMPORTED, "../")) and not os.path.exists(self._path_of(name))

    def change_since(self, trial: Trial) -> str | None:
        """What is no longer as the trial had it."""
        if trial.is_stale:
            return "something that they depend on"
        changes = [self._change(version) for version in reversed(trial.versions)]
        if None in changes or (not changes and self._had_format_1_code(trial)):
            return None
        return changes[0] if changes else self._task

    def predates_edit(self, trial: Trial) -> bool:
        """Whether what it really read has changed since, whatever the user has vouched for."""
        if trial.code is not None:
            return trial.code != self._format_1[0] or self._change(next(iter(trial.versions), {})) is not None
        return self._change(trial.versions[0]) is not None

    def uncounted_changes(self) -> list[str]:
        """The data files of `workdir` that changed since the last launch, and that no trial was seen to read."""
        record, workdir = self._record, self._draft.workdir
        counted = {name.removeprefix(DECLARED) for name in (*self.declared, *self.today, *record.written)}
        changed = []
        for path in nearest_files(str(workdir)) if record.launches else ():
            with contextlib.suppress(OSError):
                if path.endswith(_DATA_SUFFIXES) and os.stat(path).st_mtime > record.launches[-1].ended:
                    changed.append(os.path.relpath(path, workdir))
        return [name for name in changed if name not in counted]

    def was_kept(self, trial: Trial) -> bool:
        return len(trial.versions) > 1 or (trial.code is not None and trial.code != self._format_1[0])

    @property
    def _task(self) -> str:
        code = self._draft.code
        if self._record.launches and self._record.launches[-1].in_tree != self.in_tree:
            return "cwd"
        if code.command:
            return f"{code.name} or its command"
        return f"the task's code ({code.file.name})" if code.file else "the task's code"

    def _change(self, versions: Versions) -> str | None:
        for name, digest in versions.items():
            if name.startswith((TASK, DECLARED)):
                if self.declared.get(name, digest) != digest:
                    return self._task if name == TASK else name.removeprefix(DECLARED)
            elif name.startswith("../") and not name.endswith(".py") and self.is_out_of_sight(name):
                continue  # as when the project has moved. The canary shows whether that matters
            elif not self._record.is_output(name) and self.digest(name) != digest:
                return name.removeprefix(IMPORTED)
        return None

    @cached_property
    def _format_1(self) -> tuple[str, list[Path]]:
        code, workdir = self._draft.code, self._draft.workdir
        if code.file is None or code.command:
            return code.name, []
        roots = [] if code.name in BUILT_IN else [code.file.parent, workdir] if is_path(code.name) else [workdir]
        return format_1.fingerprint(code.file, roots)

    def _had_format_1_code(self, trial: Trial) -> bool:
        code = self._format_1[0]
        return trial.code == code or any(
            launch.code == code and trial.id in launch.adopted for launch in self._record.launches
        )

    def versions_for(self, trials: Iterable[Trial]) -> Versions:
        """Today's, of all that these trials are known to have read."""
        names = set()
        for trial in trials:
            names |= {name for version in trial.versions for name in version if not name.startswith((TASK, DECLARED))}
            if not trial.versions:
                names |= {os.path.relpath(each, self._draft.workdir) for each in self._format_1[1][1:]}
        return {name: self.digest(name) for name in sorted(names)}


def runs_in_trees(sweep: Sweep, record: Record) -> bool:
    """With no `cwd`, a sweep goes on as it began."""
    if sweep.file.cwd or not sweep.runner.has_tree:
        return sweep.runner.has_tree and sweep.file.cwd == "trial"
    has_begun = any(trial.attempts and trial.runner.has_tree for trial in record.trials.values())
    return record.launches[-1].in_tree if has_begun else True
