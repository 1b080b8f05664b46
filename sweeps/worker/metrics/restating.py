"""Telling which printed series only repeat another, as `best so far` and `previous` do. Only their values tell."""

import bisect
import itertools
import math
from collections.abc import Sequence

from sweeps.worker.metrics.rows import Row

_LATEST, _PREVIOUS, _NEXT = -1, -2, 0


def _decimals(rows: list[Row]) -> int:
    return max(row.context.decimals for row in rows)


def _restates(rows: list[Row], source: list[Row], name: str, lag: int, known: Sequence[float]) -> bool:
    """Whether each value is unchanged, or is the source's at that lag, or its best. There must be one such match."""
    theirs, orders = [row.values[name] for row in source], [row.context.order for row in source]
    lowest, highest = (list(itertools.accumulate(theirs, best)) for best in (min, max))
    coarse, fine = sorted(map(_decimals, (rows, source)))
    slack = 0.55 * 10.0**-coarse if coarse < fine else 0  # a little over half, since both may be rounded

    def is_among(value: float, others: Sequence[float]) -> bool:
        return any(math.isclose(value, other, abs_tol=slack) or repr(value) == repr(other) for other in others)

    if rows[0].context.stream != source[0].context.stream:  # the order between two streams is unknown
        pairs = zip(rows, theirs, strict=False)
        is_copy = len(rows) <= len(source) + 1 and all(is_among(row.values[name], [other]) for row, other in pairs)
        return is_copy or (not slack and {row.values[name] for row in rows} <= set(theirs))
    matches, before = 0, None
    for row in rows:
        value, at = row.values[name], bisect.bisect_left(orders, row.context.order) + lag
        if (0 <= at < len(theirs) and is_among(value, (theirs[at], lowest[at], highest[at]))) or is_among(value, known):
            matches += 1
        elif value != before and not (at < 0 and before is None) and not (at == len(theirs) and row is rows[-1]):
            return False
        before = value
    return matches > 0


def originals(groups: list[list[Row]], name: str, known: Sequence[float] = ()) -> list[list[Row]]:
    """The groups that restate no other. `known` are the values that a resumed trial gave earlier."""
    if len(groups) == 1:
        return groups
    left = sorted(groups, key=lambda rows: (len(rows), _decimals(rows), -rows[0].context.order))
    for lags in (_LATEST, _PREVIOUS), (_LATEST, _NEXT):  # of two that agree, the one that speaks first stays
        for rows in list(left):
            sources = (other for other in left if other is not rows)
            if _NEXT not in lags:
                sources = (other for other in sources if len(other) > len(rows) or _decimals(other) >= _decimals(rows))
            if any(_restates(rows, other, name, lag, known) for other in sources for lag in lags):
                left.remove(rows)
    return [rows for rows in groups if rows in left]
