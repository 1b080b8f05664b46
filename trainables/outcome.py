"""Comparing what two runs of the same updates gave. No torch here: a sweep's driver compares them too."""

import math

Trace = dict[str, list[float]]
"""A few updates' losses and learning rates, and a sample of the last gradient."""

_SMALLEST_SIZE = 1e-6  # a difference counts relative to at least this


def relative_gap(first: list[float], second: list[float]) -> float:
    """0 for equal bits, and infinite for values that cannot be compared."""
    if repr(first) == repr(second):
        return 0.0
    if len(first) != len(second):
        return math.inf
    gap = math.dist(first, second) / max(math.hypot(*first), math.hypot(*second), _SMALLEST_SIZE)
    return math.inf if math.isnan(gap) else gap


def trace_gap(first: Trace, second: Trace) -> float:
    return max((relative_gap(values, second[name]) for name, values in first.items()), default=0.0)


def tolerance(noise: float | None, on_cpu: bool, is_float32: bool) -> float:
    """The gap that is put down to chance. `noise` is the gap between two runs from one checkpoint, if that is known."""
    if noise == 0 and on_cpu:
        return 0.0
    return max(1e-3 if is_float32 else 2e-2, 10 * (noise or 0))
