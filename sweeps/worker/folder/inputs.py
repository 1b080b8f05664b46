"""From the notes of a trial's processes to the files that its score depends on."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from sweeps.digests import ABSENT, Digests, digest_of, listing_digest, stamp
from sweeps.messages import Files, Message, Notice
from sweeps.worker.code import Code
from sweeps.worker.folder.sharing import Ledger
from sweeps.worker.folder.tree import Tree
from sweeps.worker.hooks import MOST_FILES
from sweeps.worker.hooks.places import is_under
from sweeps.worker.packages import Packages

_MANY = (
    f"A trial read more than {MOST_FILES:,} data files, and a change to the later ones may go unseen. "
    "Name their folder in depends_on."
)
_READS = ("read", "opened", "named")


class FileNotes:
    """Turns notes on files into messages. One serves all the jobs of a host, so that each file is hashed once."""

    def __init__(self, code: Code, scratch: str) -> None:
        self._code, self._digests = code, Digests(code.pinned, code.workdir)
        self.ledger, self._packages = Ledger(scratch), Packages()
        self._launch_mark, self._opened = f"{scratch}/pinned", set[str]()

    def changed_opened(self) -> Iterator[Message]:
        """A file that was opened for reading and writing counts as read for as long as it stays unchanged."""
        if changed := set(filter(self._changed_in_launch, self._opened)):
            self._opened -= changed
            yield Files({}, sorted(map(self._code.name_of, changed)))

    def _changed_in_launch(self, path: str) -> bool:
        return changed_since(path, self._launch_mark)

    def messages(self, notes: list[Any], began: str, tree: Tree | None = None) -> Iterator[Message]:
        """The file `began` was made when the trial's process was."""
        self.ledger.update()
        files = Files({}, [])
        for kind, path, *details in (each for each in notes if each[0] in (*_READS, "pinned", "listed", "written")):
            if tree and tree.holds(path):
                self._enter_own(files, kind, path, details, tree)
            elif path not in self._code.caches:
                self._enter(files, kind, path, details, began)
        if self._code.file and not self._code.command:  # it counts as the task, wherever it is moved
            files.read.pop(self._code.name_of(self._code.file), None)
        for _, modules in (each for each in notes if each[0] == "imported"):
            files.packages.update(self._packages.new_versions(modules))
        if files.read or files.written or files.changed or files.packages:
            yield files
        if ["many"] in notes:
            yield Notice(_MANY)

    def _enter_own(self, files: Files, kind: str, path: str, details: list[Any], tree: Tree) -> None:
        """What the trial wrote in its tree is no input."""
        snapshot = self._code.snapshot
        assert snapshot
        origin, name = tree.origin(path), os.path.relpath(path, tree.cwd)
        original = self._code.copy + origin if os.path.exists(self._code.copy + origin) else origin
        if kind == "listed" and (names := snapshot.names_in(origin)) is not None:
            if is_under(path, tree.cwd):
                files.read[f"{name}/"] = listing_digest(names, name == ".")
        elif kind == "listed":
            if os.path.isdir(original):
                self._enter(files, kind, original, details, "")
        elif details[0] is None:
            if is_under(path, tree.cwd) and not (self._code.copy or origin in snapshot.files or os.path.exists(origin)):
                files.read[name] = ABSENT
        elif tree.is_copy(path, details[0]):
            files.read[name] = digest_of(origin, snapshot.files[origin].data)
        elif os.path.isfile(original) and not self.ledger.writes(original):
            real = os.path.realpath(path)
            if tree.is_copy(real, details[0]):  # by a link of the user's
                files.read[name] = digest_of(origin, snapshot.files[tree.origin(real)].data)
            elif not tree.holds(real) or stamp(os.stat(original)) == details[0]:
                files.read[name] = self._as_it_was(original, details[0])

    def _enter(self, files: Files, kind: str, path: str, details: list[Any], began: str) -> None:
        name, is_inside = self._code.name_of(path), is_under(path, self._code.workdir)
        if kind == "listed":
            if not (self.ledger.has_writes_under(path) or self._is_everyones(path)):
                files.read[f"{name}/"] = self._digests.of(f"{path}/")
        elif kind == "written" or self.ledger.writes(path):
            files.written.append(name)
        elif kind == "pinned":
            files.read[name] = self._digests.of(path)
        elif details[0] is None:
            if os.path.exists(path):
                files.written.append(name)
            elif is_inside and not self._code.copy:  # in a copy, it may only not have travelled
                files.read[name] = ABSENT
        elif kind == "opened":
            digest = self._digests.on_disk(path)
            if self._changed_in_launch(path):
                files.written.append(name)
            else:
                files.read[name] = digest
                self._opened.add(path)
        elif details[0][2] >= _time_of(began if is_inside else self._launch_mark):
            files.changed.append(name)
        else:
            files.read[name] = self._as_it_was(path, details[0])

    def _is_everyones(self, folder: str) -> bool:
        """Whether other programs keep changing what it holds."""
        is_above = is_under(self._code.workdir, folder) and folder != self._code.workdir
        return is_above or is_under(folder, *self._code.shared) or folder in (tempfile.gettempdir(), "/dev/shm")

    def _as_it_was(self, path: str, then: list[int]) -> str:
        digest = self._digests.on_disk(path)
        return digest if digest != ABSENT and stamp(os.stat(path)) == then else f"an earlier version {then}"


def _time_of(mark: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(mark).st_mtime_ns
    return 0


def changed_since(path: str, mark: str) -> bool:
    return not os.path.exists(path) or _time_of(path) >= _time_of(mark)
