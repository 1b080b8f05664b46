"""Telling the machine's faults from the trial's, and trying again after the machine's."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable

from sweeps.controller.stages import Work
from sweeps.errors import StorageError
from sweeps.wording import counted
from trainables.failures import Failure

_LONGEST_PAUSE = 15


class Recovery:
    def __init__(self, retries: int, patience: float, say: Callable[[str], None]) -> None:
        self._retries, self._patience, self._say = retries, patience, say
        self.waiting: deque[Work] = deque()
        self._failures: Counter[tuple[str, str]] = Counter()
        self._since: dict[str, float] = {}
        self._paused_until = 0.0
        self._limits: dict[str, int] = {}  # by the trial whose running out of memory set it
        self._alone: set[str] = set()
        self._gave_up_on_disk = False

    def room(self, slots: int, running: list[str]) -> int:
        """How many more jobs may start now."""
        next_alone = self.waiting and self.waiting[0].trial.id in self._alone
        if time.monotonic() < self._paused_until or self._alone.intersection(running) or (next_alone and running):
            return 0
        return int(min(slots, *self._limits.values(), math.inf)) - len(running)

    def tries_again(self, work: Work, failure: Failure, neighbours: int) -> bool:
        """`neighbours` is the most other jobs that ran beside it."""
        name, kind = work.trial.id, failure.kind
        self._failures[name, kind] += 1
        count = self._failures[name, kind]
        if kind == "lost":
            again = count <= self._retries
            if again:
                self._say(
                    f"{name}: {failure.message}. Going on from its last epoch (retry {count} of {self._retries})."
                )
        elif kind == "out_of_memory":
            again = self._make_room(work, failure, neighbours, count)
        else:
            again = kind in ("unstarted", "disk_full") and self._wait(name, failure, count)
        if again:
            self.waiting.appendleft(work)
        return again

    def _make_room(self, work: Work, failure: Failure, neighbours: int, count: int) -> bool:
        name, gpus = work.trial.id, work.spec.resources.gpus
        own_gpu = "CUDA" in failure.message and (gpus is None or gpus >= 1)
        if own_gpu or not neighbours:
            self._limits.pop(name, None)  # it does not fit by itself, so the others were not too many
            return False
        limit = min(self._limits.values(), default=math.inf)
        if neighbours < limit:  # else it started before the present limit
            if count > 1:
                self._alone.add(name)
            self._limits[name] = limit = neighbours
        company = "alone" if name in self._alone else f"with {counted(int(limit), 'trial')} at a time"
        self._say(f"{name} ran out of memory beside {counted(neighbours, 'other')}. Trying it again {company}.")
        return True

    def _wait(self, name: str, failure: Failure, count: int) -> bool:
        """Such a fault tends to hit every job, so none starts for a while."""
        waited = time.monotonic() - self._since.setdefault(name, time.monotonic())
        if waited >= self._patience and count > self._retries:
            if failure.kind == "disk_full" and self._gave_up_on_disk:
                raise StorageError(
                    f"the disk stays full ({failure.message}). Make room, then run the same command again."
                )
            self._gave_up_on_disk |= failure.kind == "disk_full"
            return False
        if count == 1:
            self._say(f"{name}: {failure.message}. That is not the trial's fault, so it is tried again.")
        if count > 1 or failure.kind == "disk_full":
            self._paused_until = time.monotonic() + min(2 ** (count - 1), _LONGEST_PAUSE, self._patience)
        return True

    def on_success(self) -> None:
        self._gave_up_on_disk = False
