"""Halving that pauses: which of the trials that wait at a rung goes on."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from sweeps.record.trial import Trial
from sweeps.scheduling.stopping import EarlyStopper

_MOST_WEIGHED = 100

Acquisitions = Callable[[Sequence[Trial]], list[float] | None]


@dataclass(frozen=True)
class Paused:
    trial: Trial
    rung: int
    """The rung's position among the trial's rungs, from 0."""
    eta: float
    to_go: Callable[[], float]
    """The epochs that it takes to finish."""

    def fits(self, epochs_left: float, busy: Container[str]) -> bool:
        return self.trial.id not in busy and (epochs_left == math.inf or self.to_go() <= epochs_left)


class Promotion:
    """With a model, one in eta of a rung's trials goes on: that of the highest acquisition. Without, each one
    that is among the best one in eta there."""

    def __init__(self, stopper: EarlyStopper, acquisitions: Acquisitions | None) -> None:
        self._stopper, self._acquisitions = stopper, acquisitions
        self.paused: dict[str, Paused] = {}

    def _place(self, each: Paused) -> tuple[float, str]:
        ahead, count = self._stopper.standing(each.trial.id, each.rung)
        return (ahead + 0.5) / count, each.trial.id

    def ranked(self, paused: Sequence[Paused]) -> list[Paused]:
        """The most promising first."""
        by_place = sorted(paused, key=self._place)
        weighed = by_place[:_MOST_WEIGHED]
        if (
            len(weighed) > 1
            and self._acquisitions
            and (acquisitions := self._acquisitions([each.trial for each in weighed]))
        ):
            weighed = [weighed[at] for at in sorted(range(len(weighed)), key=lambda at: -acquisitions[at])]
        return weighed + by_place[_MOST_WEIGHED:]

    def choose(self, epochs_left: float, can_start: bool, busy: Container[str]) -> Paused | None:
        """`can_start` is false once `run_cap` or the space leaves no new settings."""
        rungs, waiting = defaultdict(list), Counter[int]()
        for each in self.paused.values():
            waiting[each.rung] += 1
            if each.fits(epochs_left, busy):
                rungs[each.rung].append(each)
        for rung in sorted(rungs, reverse=True):
            count, paused = self._stopper.count(rung), rungs[rung]
            if not self._acquisitions:
                paused = [each for each in paused if self._is_among(each, each.eta, rounded_up=not can_start)]
            elif count - waiting[rung] >= count / paused[0].eta:
                # The model's last proposals are often its best, and no later trial will make room for them.
                paused = [each for each in paused if not can_start and self._is_among(each, each.eta**2, True)]
            if paused:
                return self.ranked(paused)[0]
        return None

    def last_call(self, epochs_left: float, busy: Container[str]) -> Paused | None:
        """Whatever its rung holds: for the end of a budget."""
        fitting = [each for each in self.paused.values() if each.fits(epochs_left, busy)]
        return self.ranked(fitting)[0] if fitting else None

    def _is_among(self, each: Paused, eta: float, rounded_up: bool) -> bool:
        ahead, count = self._stopper.standing(each.trial.id, each.rung)
        return ahead < (math.ceil if rounded_up else math.floor)(count / eta)
