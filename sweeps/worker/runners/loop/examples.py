"""A trial's use of its node's store of examples."""

import contextlib
import json
import os

from sweeps.digests import checksum
from sweeps.messages import Job
from sweeps.worker import hooks
from sweeps.worker.code import EXAMPLES
from sweeps.worker.tail import Tail
from trainables.data.cache.store import Store
from trainables.task.routing import Settings

_DECIDING = {"auto": ("load_data", "build_model", "compute_loss"), True: ("load_data",)}


class NotedStore(Store):
    """A trial that takes examples has in effect read the files that they were prepared from. So givers pass on their
    notes of what they read, and takers copy these into their own."""

    def __init__(self, folder: str, most_bytes: float, scope: str) -> None:
        super().__init__(folder, most_bytes, scope)
        self._own = Tail(os.environ[hooks.NOTES])
        self._shared = Tail(f"{folder}-{checksum(scope.encode())}.notes")
        self._known: set[str] = set()

    def before_giving(self) -> None:
        super().before_giving()
        self._copy(self._own, self._shared.path)

    def note_sources(self) -> None:
        if self.was_taken_from:
            self._copy(self._shared, self._own.path)

    def _copy(self, source: Tail, target: str) -> None:
        for entry in source.entries():
            if entry[0] in ("read", "pinned", "opened") and entry[1] not in self._known:
                self._known.add(entry[1])
                hooks.noting.append(target, entry)


def open_store(job: Job, settings: Settings) -> NotedStore | None:
    """The store lies in the launch's scratch folder, which goes when the launch does."""
    if job.loop.shared_bytes:
        arguments = [settings.arguments_of(function) for function in _DECIDING[settings.training.share_data]]
        with contextlib.suppress(OSError):
            scope = json.dumps(arguments, sort_keys=True, default=repr)
            return NotedStore(f"{os.environ[hooks.SCRATCH]}/{EXAMPLES}", job.loop.shared_bytes, scope)
    return None
