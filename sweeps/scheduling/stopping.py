"""Early stopping: asynchronous successive halving, among trials that are alike."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable

from sweeps.spec.schema import Metric


def value_so_far(metric: Metric, curve: Iterable[dict[str, float]]) -> float:
    """Turned so that lower is better. NaN if there is none."""
    values = [metric.badness(each[metric.name]) for each in curve if math.isfinite(each.get(metric.name, math.nan))]
    return (min(values) if metric.summary == "best" else values[-1]) if values else math.nan


class EarlyStopper:
    """A trial that is still warming up looks worse than it is, so it is judged only against others that are.

    Rungs go by their number, not their epoch, so that trials of 9 and of 18 epochs meet after the same share of each.
    """

    def __init__(self) -> None:
        self._rungs: dict[tuple[int, bool], list[float]] = defaultdict(list)
        self._entries: dict[tuple[str, int], tuple[bool, float]] = {}

    def goes_on(self, trial_id: str, number: int, badness: float, warming: bool, eta: float) -> bool:
        """Enters a trial's result at a rung, and says whether it is among the best one in eta so far."""
        if earlier := self._entries.get((trial_id, number)):  # it started over, and must not compete with itself
            self._rungs[number, earlier[0]].remove(earlier[1])
        self._entries[trial_id, number] = warming, badness
        rung = self._rungs[number, warming]
        bisect.insort(rung, badness)
        return bisect.bisect_left(rung, badness) < math.ceil(len(rung) / eta)
