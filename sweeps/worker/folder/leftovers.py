"""What a trial's writes in its tree suggest: that it goes on from an earlier run, or repeats a download."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from sweeps.digests import checksum, stamp
from sweeps.messages import Files, Message, Remark
from sweeps.worker.folder.snapshot import LARGEST_FILE
from sweeps.worker.folder.tree import Tree

_SAMPLE = 2**20


def is_successor(written: str, read: str) -> bool:
    """Whether two paths differ only in their numbers, as those of one run's checkpoints do."""
    return re.sub(r"\d+", "", written) == re.sub(r"\d+", "", read)


class Leftovers:
    """It only names suspects. The canary then shows whether the trial's first report depends on them."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._read, self._listed = tree, set[str](), set[str]()

    def take(self, notes: list[Any]) -> None:
        for kind, path, *details in (note for note in notes if note[0] in ("read", "listed")):
            if kind == "listed":
                self._listed.add(path)
            elif details[0] and self._tree.holds(path) and not path.endswith(".py"):
                with contextlib.suppress(OSError):
                    if self._tree.is_copy(path, details[0]) or stamp(os.stat(self._tree.origin(path))) == details[0]:
                        self._read.add(path)

    def messages(self) -> Iterator[Message]:
        written = self._tree.written()
        kinds = {kind for path in written for kind in self._kinds(path)}
        if suspects := [path for path in sorted(self._read) if not kinds.isdisjoint(self._kinds(path))]:
            yield Remark({"leftovers": [os.path.relpath(path, self._tree.cwd) for path in suspects]})
        large = (path for path in written if not os.path.islink(path) and os.path.getsize(path) > LARGEST_FILE)
        if found := {os.path.relpath(path, self._tree.cwd): _fingerprint(path) for path in large}:
            yield Files({}, [], large=found)

    def _kinds(self, path: str) -> Iterator[tuple[str, str]]:
        """A script finds its last checkpoint by a fixed name, by a number, or by listing a folder."""
        yield re.sub(r"\d+", "", path), ""
        folder = os.path.dirname(path)
        for each in self._listed & {folder, os.path.dirname(folder)}:
            yield each, os.path.splitext(path)[1]


def _fingerprint(path: str) -> str:
    with open(path, "rb") as file:
        head = file.read(_SAMPLE)
        size = file.seek(-_SAMPLE, os.SEEK_END)
        return checksum(head + file.read() + str(size).encode())
