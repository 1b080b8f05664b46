"""What is left of `time_budget` and `epoch_budget`, over all launches."""

import math
from collections.abc import Callable, Container

from sweeps.record.state import Record
from sweeps.spec.sweep import Sweep

_ROUNDING = 1e-6


class Budget:
    def __init__(self, sweep: Sweep, record: Record, clock: Callable[[], float], members: Container[str]) -> None:
        self._sweep, self._record, self._clock = sweep, record, clock
        trials = [each for each in record.trials.values() if each.counts and (each.confirms or each.id) in members]
        launches = {attempt.launch for trial in trials for attempt in trial.attempts}
        spent = sum(launch.search_seconds for launch in record.launches if launch.number in launches)
        self._seconds = (sweep.file.time_budget or math.inf) - spent
        self._epochs = (sweep.file.epoch_budget or math.inf) - sum(trial.epochs_spent for trial in trials)
        self._trained, self._took = sum(each.epochs_run for each in trials), sum(each.seconds for each in trials)
        self.spent_earlier = (
            "time_budget" if self._seconds < _ROUNDING else "epoch_budget" if self._epochs < _ROUNDING else None
        )

    def spend(self, epochs: float, seconds: float) -> None:
        self._epochs -= epochs
        self._trained, self._took = self._trained + epochs, self._took + seconds

    def end_search(self) -> None:
        """Confirmation, the test and a refit take none of the time."""
        now = self._clock()
        self._clock = lambda: now

    @property
    def seconds_left(self) -> float:
        """The time runs from a launch's first training step."""
        began = self._record.launches[-1].search_began
        return self._seconds - (0 if began is None else self._clock() - began)

    @property
    def seconds_used_up(self) -> float:
        """All that this launch had, if it ran out. That may be between two trials, where no report marks it."""
        return self._seconds if self.seconds_left <= 0 else 0

    def spent(self, unrecorded: float = 0) -> str | None:
        """The key of the budget that is spent. `unrecorded` are the seconds of an epoch that has just ended."""
        if self.seconds_left - _ROUNDING <= (unrecorded if self._record.launches[-1].search_began is None else 0):
            return "time_budget"
        return "epoch_budget" if self._epochs < _ROUNDING else None

    @property
    def _epochs_in_time(self) -> float:
        """The epochs that one trial can train in the time that is left, at the pace so far."""
        return self.seconds_left * self._trained / self._took if self._took else math.inf

    @property
    def tightest(self) -> str:
        return (
            "epoch_budget" if self._sweep.file.epoch_budget and self._epochs <= self._epochs_in_time else "time_budget"
        )

    def epochs_left(self, owed: float) -> float:
        """The epochs left for one more trial. Running trials keep what they need to finish."""
        return min(self._epochs_in_time if self._sweep.pauses else math.inf, self._epochs - owed + _ROUNDING)
