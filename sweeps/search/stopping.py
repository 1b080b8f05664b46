"""Early stopping: asynchronous successive halving, among trials that are alike."""

import bisect
import math
from collections import defaultdict


class EarlyStopper:
    """A trial that is still warming up looks worse than it is, so it is judged only against others that are."""

    def __init__(self) -> None:
        self._rungs: dict[tuple[int, bool], list[float]] = defaultdict(list)
        self._entries: dict[tuple[str, int], tuple[bool, float]] = {}

    def goes_on(self, trial_id: str, epoch: int, badness: float, warmup_epochs: float, eta: float) -> bool:
        """Enters a trial's result at a check, and says whether it is among the best one in eta so far."""
        if earlier := self._entries.get((trial_id, epoch)):  # it started over, and must not compete with itself
            self._rungs[epoch, earlier[0]].remove(earlier[1])
        warming = warmup_epochs > epoch
        self._entries[trial_id, epoch] = warming, badness
        rung = self._rungs[epoch, warming]
        bisect.insort(rung, badness)
        return bisect.bisect_left(rung, badness) < math.ceil(len(rung) / eta)
