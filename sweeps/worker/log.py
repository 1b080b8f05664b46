"""A trial's log: written as it runs, and capped."""

import contextlib
import os
import time

from sweeps.errors import StorageError
from sweeps.masking import Mask
from sweeps.record.storage import Folder

HEAD_BYTES, TAIL_BYTES = 4 * 2**20, 2**20
_SECONDS_BETWEEN_WRITES = 2


def log_name(trial_id: str, rank: int = 0) -> str:
    return f"logs/trials/{trial_id}{f'.rank{rank}' if rank else ''}.log"


class TrialLog:
    """A trial that goes on appends to its log. No trouble with the log ends a trial."""

    def __init__(self, folder: Folder, name: str, mask: Mask) -> None:
        self._folder, self._name = Folder(folder.location) if folder.remote else folder, name  # with no patience
        self._head, self._tail, self._cut = bytearray(), bytearray(), 0
        self._mask, self._held = mask, b""
        self.recent = b""
        """The end of what this job printed."""
        with contextlib.suppress(StorageError):
            self._head += self._folder.read(name) or b""
        self._stored, self._dirty, self._written_at = len(self._head), True, time.monotonic()
        if len(self._head) > HEAD_BYTES:
            self._head, self._tail, self._stored = self._head[:HEAD_BYTES], self._head[HEAD_BYTES:], HEAD_BYTES
        self.flush()

    def write(self, data: bytes) -> None:
        data, self._held = self._mask.split(self._held + data)
        self._add(data)

    def _add(self, data: bytes) -> None:
        if not data:
            return
        room = max(HEAD_BYTES - len(self._head), 0)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            del self._tail[:excess]
            self._cut += excess
        self.recent, self._dirty = (self.recent + data)[-8192:], True
        self.flush()

    def flush(self, last: bool = False) -> None:
        """Appending to a file is cheap. Rewriting the tail, or an object, is done only now and then."""
        if last:
            held, self._held = self._held, b""
            self._add(held)
        cheap = not (self._folder.remote or self._tail)
        if not self._dirty or not (last or cheap or time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES):
            return
        cut = f"\n[ray-sweeps: the log is capped, and {self._cut:,} bytes are left out here]\n" if self._cut else ""
        rest = cut.encode() + self._tail
        with contextlib.suppress(OSError, StorageError):
            if self._folder.remote:
                self._folder.write(self._name, bytes(self._head + rest))
            else:
                self._append(rest)
            self._dirty = False
        self._written_at = time.monotonic()

    def _append(self, rest: bytes) -> None:
        path = self._folder.path(self._name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.truncate(self._stored)
            file.write(self._head[self._stored :] + rest)
        self._stored = len(self._head)
