"""The evaluations after which early stopping looks at a trial. Unless set otherwise, an epoch has one."""

import math

from sweeps.spec.schema import EarlyTerminate

_GENTLE_ETA = 2.0


def place_rungs(settings: EarlyTerminate, epochs: int, by_rank: bool) -> dict[int, float]:
    """Each rung before a trial of `epochs` epochs ends, with its eta: one trial in so many goes on."""
    rungs = dict.fromkeys(_rung_epochs(settings, epochs), settings.eta)
    if by_rank and len(rungs) > 1 and settings.model_fields_set <= {"type", "pause", "weights"}:
        rungs[min(rungs)] = _GENTLE_ETA  # so early, good settings often look average (benchmarks.search)
    return rungs


def _rung_epochs(settings: EarlyTerminate, epochs: int) -> list[int]:
    eta = settings.eta
    if settings.max_iter and settings.s:
        rungs = [int(settings.max_iter / eta**power + 1e-9) for power in range(1, settings.s + 1)]
    else:
        first, last = settings.min_iter or max(1, round(epochs / eta**2)), settings.max_iter or epochs
        steps = range(math.floor(math.log(max(last / first, 1), eta)) + 2)
        rungs = [rung for power in steps if (rung := int(first * eta**power + 1e-9)) <= last]
        if not settings.min_iter:
            rungs = [rung for rung in rungs if rung == first or rung <= epochs / 2]  # a later one saves little
    return sorted({rung for rung in rungs if (settings.min_iter or 1) <= rung < epochs})
