"""Telling the machine's faults from the trial's, and trying again after the machine's."""

import math
import re
import time
from collections import Counter, deque
from collections.abc import Callable

from sweeps.controller.stages import Work
from sweeps.errors import StorageError
from sweeps.spec.space.trial_spec import TrialResources
from sweeps.wording import counted
from trainables.failures import Failure

_LONGEST_PAUSE = 15
_COLLISIONS_BY_CHANCE = 2
_GPU_MEMORY = re.compile("CUDA|CU(BLAS|DNN|FFT|RAND|SOLVER|SPARSE)|HIP|MPS")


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
        self.unshared: set[str] = set()
        """The trials that prepare their own examples."""
        self._shares: dict[str, tuple[float, float]] = {}  # of a GPU: what a trial now gets, and what it asked for

    def resources(self, work: Work) -> TrialResources:
        given = work.spec.resources
        return given._replace(gpus=self._shares[work.trial.id][0]) if work.trial.id in self._shares else given

    def room(self, slots: int, running: list[str]) -> int:
        """How many more jobs may start now."""
        next_alone = self.waiting and self.waiting[0].trial.id in self._alone
        if time.monotonic() < self._paused_until or self._alone.intersection(running) or (next_alone and running):
            return 0
        return int(min(slots, *self._limits.values(), math.inf)) - sum(
            round(now / asked) for now, asked in (self._shares.get(name, (1, 1)) for name in running)
        )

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
        elif again := kind == "own_examples":
            if not self.unshared:
                self._say(f"{name}: {failure.message}. Such a trial starts over, and prepares its own.")
            self.unshared.add(name)
        elif kind == "port_taken":
            if (again := bool(neighbours)) and "port" not in self._limits:
                self._limits["port"] = 1
                self._say(
                    f"{name} found its port taken, so trials now run one at a time, and those that met start again. "
                    "To run them side by side, give the script ${port}, or have resources.workers start its ranks."
                )
        elif kind == "collided":
            again = self._separate(name, failure)
        elif again := kind == "moved":
            if failure.message:
                self._say(f"{name}: {failure.message}. Going on elsewhere, from its last epoch.")
        elif kind == "out_of_memory" and _GPU_MEMORY.search(failure.message):
            again = self._widen_share(work)
        elif kind == "out_of_memory":
            again = self._make_room(name, neighbours, count)
        else:
            again = kind in ("unstarted", "disk_full") and self._wait(name, failure, count)
        if again:
            self.waiting.appendleft(work)
        return again

    def _separate(self, name: str, failure: Failure) -> bool:
        """Trials that fetch one download at the same time collide once. If they go on colliding, they take turns."""
        if name in self._alone:
            return False
        self._alone.add(name)
        if sum(kind == "collided" for _, kind in self._failures) > _COLLISIONS_BY_CHANCE:
            self._limits["files"] = 1
        company = "alone, and trials now run one at a time" if "files" in self._limits else "alone"
        self._say(f"{name}: {failure.message} Trying it again {company}.")
        return True

    def _widen_share(self, work: Work) -> bool:
        """A share is also a limit, so half as many neighbours means twice the memory."""
        name, asked, share = work.trial.id, work.spec.resources.gpus, self.resources(work).gpus
        if not (asked and share and share < 1):
            return False
        wider = math.floor(1e4 / max(int(1 / share + 1e-9) // 2, 1)) / 1e4  # Ray counts in ten-thousandths
        self._shares[name] = wider, asked
        self._say(f"{name} ran out of memory in {share:g} of a GPU. Trying it again with {wider:g}.")
        return True

    def _make_room(self, name: str, neighbours: int, count: int) -> bool:
        if not neighbours:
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

    def withdraw(self, trial_id: str) -> None:
        self.waiting = deque(work for work in self.waiting if work.trial.id != trial_id)

    def on_success(self) -> None:
        self._gave_up_on_disk = False
