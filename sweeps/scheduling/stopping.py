"""Early stopping: asynchronous successive halving, among trials that are alike."""

import bisect
import math
from collections import defaultdict
from typing import Any

from sweeps.spec.objectives import Standing, dominates


class _Rung:
    """The results of the trials that have reached one rung, by one objective."""

    def __init__(self) -> None:
        self.entries: dict[str, Standing] = {}
        self._ordered: list[Standing] = []

    def enter(self, trial_id: str, standing: Standing) -> None:
        self.entries[trial_id] = standing
        bisect.insort(self._ordered, standing)

    def remove(self, trial_id: str) -> None:
        self._ordered.remove(self.entries.pop(trial_id))

    def ahead_of(self, trial_id: str) -> int:
        return bisect.bisect_left(self._ordered, self.entries[trial_id])


class _ParetoRung(_Rung):
    """With several objectives, trials rank by how many others beat them. So none is ahead of those on the front."""

    def __init__(self) -> None:
        super().__init__()
        self._beaten_by: dict[str, int] = {}
        self._counts: list[int] = []

    def enter(self, trial_id: str, standing: Standing) -> None:
        self._beaten_by[trial_id] = sum(_beats(other, standing) for other in self.entries.values())
        self.entries[trial_id] = standing
        self._count(standing, 1)

    def remove(self, trial_id: str) -> None:
        del self._beaten_by[trial_id]
        self._count(self.entries.pop(trial_id), -1)

    def _count(self, standing: Standing, change: int) -> None:
        for name, other in self.entries.items():
            self._beaten_by[name] += change * _beats(standing, other)
        self._counts = sorted(self._beaten_by.values())

    def ahead_of(self, trial_id: str) -> int:
        return bisect.bisect_left(self._counts, self._beaten_by[trial_id])


def _beats(first: Standing, second: Standing) -> bool:
    return first[0] < second[0] or (first[0] == second[0] and dominates(first[1:], second[1:]))


class EarlyStopper:
    """A trial that is still warming up looks worse than it is, so it is judged only against others that are.

    Rungs go by their number, not their epoch, so that trials of 9 and of 18 epochs meet after the same share of each.
    """

    def __init__(self, several_objectives: bool = False) -> None:
        self._rungs = defaultdict[tuple[int, bool], _Rung](_ParetoRung if several_objectives else _Rung)
        self._rung_of: dict[tuple[str, int], _Rung] = {}

    def goes_on(self, trial_id: str, number: int, standing: Standing, warming: bool, eta: float) -> bool:
        """Enters a trial's result at a rung, and says whether it is among the best one in eta so far."""
        if earlier := self._rung_of.get((trial_id, number)):  # it started over, and must not compete with itself
            earlier.remove(trial_id)
        self._rung_of[trial_id, number] = rung = self._rungs[number, warming]
        rung.enter(trial_id, standing)
        ahead, count = self.standing(trial_id, number)
        return ahead < math.ceil(count / eta)

    def standing(self, trial_id: str, number: int) -> tuple[int, int]:
        """How many of its like are ahead of it at a rung, and how many there are."""
        rung = self._rung_of[trial_id, number]
        return rung.ahead_of(trial_id), len(rung.entries)

    def accounts(self, stopped_at: dict[str, int]) -> dict[str, dict[str, Any]]:
        """For the record: each trial's place at the rung of that number. Costs are the first objective's badness."""
        leaders = {
            rung: min(rung.entries, key=rung.entries.__getitem__) for rung in self._rungs.values() if rung.entries
        }
        found = {}
        for name, number in stopped_at.items():
            if rung := self._rung_of.get((name, number)):
                costs = (rung.entries[each][1:][0] for each in (name, leaders[rung]))
                found[name] = {"rung": number + 1, "place": rung.ahead_of(name) + 1, "of": len(rung.entries)} | {
                    "leader": leaders[rung],
                    "costs": [cost if math.isfinite(cost) else None for cost in costs],
                    "warming": rung is self._rungs.get((number, True)),
                }
        return found

    def count(self, number: int) -> int:
        return len(self._rungs[number, False].entries) + len(self._rungs[number, True].entries)

    def has_warm(self, number: int) -> bool:
        """Whether some trial was past its warm-up at this rung."""
        return bool(self._rungs[number, False].entries)
