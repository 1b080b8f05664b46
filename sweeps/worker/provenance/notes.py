"""The host's side of the hooks: reading what a trial's processes noted."""

import json
import os
from collections.abc import Iterator
from typing import Any

from sweeps.digests import ABSENT, Digests, stamp
from sweeps.messages import Files, Message, Notice
from sweeps.worker.hooks import MOST_FILES
from sweeps.worker.provenance.code import Code

_MANY = (
    f"A trial read more than {MOST_FILES:,} data files of workdir, and a change to the later ones would go unseen. "
    "Name their folder in depends_on."
)


class Tail:
    """What is appended to a file, which need not exist yet."""

    def __init__(self, path: str) -> None:
        self.path, self._offset = path, 0

    def read(self, whole_lines: bool = False) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self._offset)
                data = file.read()
        except OSError:
            return b""
        data = data[: data.rfind(b"\n") + 1] if whole_lines else data
        self._offset += len(data)
        return data

    def entries(self) -> list[Any]:
        return [json.loads(line) for line in self.read(whole_lines=True).splitlines()]


class Ledger:
    """Which trial of this node wrote each file of `workdir`, and when. A template's writes belong to no trial."""

    def __init__(self, scratch: str) -> None:
        self._tail, self._writes = Tail(f"{scratch}/written"), dict[str, list[tuple[str | None, float]]]()

    def update(self) -> None:
        for path, trial, at in self._tail.entries():
            self._writes.setdefault(path, []).append((trial, at))

    def writes(self, path: str) -> list[tuple[str | None, float]]:
        return self._writes.get(path, [])


class FileNotes:
    """Turns notes on files into messages. One serves all the jobs of a host, so that each file is hashed once."""

    def __init__(self, code: Code, scratch: str) -> None:
        self._code, self._digests = code, Digests(code.pinned)
        self.ledger = Ledger(scratch)
        self._launch_mark, self._opened = f"{scratch}/pinned", set[str]()

    def changed_opened(self) -> Iterator[Message]:
        """A file that was opened for reading and writing counts as read for as long as it stays unchanged."""
        if changed := set(filter(self._changed_in_launch, self._opened)):
            self._opened -= changed
            yield Files({}, sorted(map(self._code.name_of, changed)))

    def _changed_in_launch(self, path: str) -> bool:
        try:
            return os.stat(path).st_mtime_ns >= os.stat(self._launch_mark).st_mtime_ns
        except OSError:
            return True

    def messages(self, notes: list[Any]) -> Iterator[Message]:
        self.ledger.update()
        read, written = {}, []
        for kind, path, *then in (each for each in notes if each[0] in ("read", "pinned", "opened", "written")):
            name = self._code.name_of(path)
            if kind == "written" or self.ledger.writes(path) or (then == [None] and os.path.exists(path)):
                written.append(name)
            elif kind == "opened":
                digest = self._digests.on_disk(path)
                if self._changed_in_launch(path):
                    written.append(name)
                else:
                    read[name] = digest
                    self._opened.add(path)
            elif kind == "pinned":
                read[name] = self._digests.of(path)
            elif then != [None]:
                read[name] = self._as_it_was(path, then[0])
            elif not self._code.copy:  # in a copy, it may only not have travelled
                read[name] = ABSENT
        if self._code.file and not self._code.command:  # it counts as the task, wherever it is moved
            read.pop(self._code.name_of(self._code.file), None)
        if read or written:
            yield Files(read, sorted(set(written)))
        if ["many"] in notes:
            yield Notice(_MANY)

    def _as_it_was(self, path: str, then: list[int]) -> str:
        digest = self._digests.on_disk(path)
        return digest if digest != ABSENT and stamp(os.stat(path)) == then else f"an earlier version {then}"
