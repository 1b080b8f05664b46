"""The epochs after which early stopping looks at a trial."""

import math

from sweeps.spec.schema import EarlyTerminate

_GENTLE_ETA = 2.0


def plan_checks(settings: EarlyTerminate, epochs: int) -> dict[int, float]:
    """Each check before a trial of `epochs` epochs ends, with its eta: one trial in so many goes on."""
    checks = dict.fromkeys(_check_epochs(settings, epochs), settings.eta)
    if len(checks) > 1 and settings.model_fields_set <= {"type"}:
        checks[min(checks)] = _GENTLE_ETA  # so early, good settings often look average (benchmarks.search)
    return checks


def _check_epochs(settings: EarlyTerminate, epochs: int) -> list[int]:
    eta = settings.eta
    if settings.max_iter and settings.s:
        checks = [int(settings.max_iter / eta**power + 1e-9) for power in range(1, settings.s + 1)]
    else:
        first, last = settings.min_iter or max(1, round(epochs / eta**2)), settings.max_iter or epochs
        steps = range(math.floor(math.log(max(last / first, 1), eta)) + 2)
        checks = [check for power in steps if (check := int(first * eta**power + 1e-9)) <= last]
        if not settings.min_iter:
            checks = [check for check in checks if check == first or check <= epochs / 2]  # a later one saves little
    return sorted({check for check in checks if (settings.min_iter or 1) <= check < epochs})
