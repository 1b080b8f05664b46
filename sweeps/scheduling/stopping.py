"""Early stopping: asynchronous successive halving, among trials that are alike."""

import bisect
import math
from collections import defaultdict

from sweeps.spec.objectives import Standing


class EarlyStopper:
    """A trial that is still warming up looks worse than it is, so it is judged only against others that are.

    Rungs go by their number, not their epoch, so that trials of 9 and of 18 epochs meet after the same share of each.
    """

    def __init__(self) -> None:
        self._rungs: dict[tuple[int, bool], list[Standing]] = defaultdict(list)
        self._entries: dict[tuple[str, int], tuple[bool, Standing]] = {}

    def goes_on(self, trial_id: str, number: int, standing: Standing, warming: bool, eta: float) -> bool:
        """Enters a trial's result at a rung, and says whether it is among the best one in eta so far."""
        if earlier := self._entries.get((trial_id, number)):  # it started over, and must not compete with itself
            self._rungs[number, earlier[0]].remove(earlier[1])
        self._entries[trial_id, number] = warming, standing
        bisect.insort(self._rungs[number, warming], standing)
        ahead, count = self.standing(trial_id, number)
        return ahead < math.ceil(count / eta)

    def standing(self, trial_id: str, number: int) -> tuple[int, int]:
        """How many of its like are ahead of it at a rung, and how many there are."""
        warming, standing = self._entries[trial_id, number]
        rung = self._rungs[number, warming]
        return bisect.bisect_left(rung, standing), len(rung)

    def count(self, number: int) -> int:
        return len(self._rungs[number, False]) + len(self._rungs[number, True])
