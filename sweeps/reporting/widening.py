"""A parameter's range, taken further on one side."""

import math
from collections.abc import Callable
from dataclasses import replace

from pydantic import ValidationError

from sweeps.reporting.evidence import is_logarithmic
from sweeps.spec.distributions import Choice, Distribution, Range
from sweeps.spec.space.search_space import Parameter
from sweeps.spec.space.values import field_adapter, meaning
from trainables.task.routing import Router

_NEW_VALUES, _MOST_GROWTH = 2, 5


def widened(parameter: Parameter, upward: bool, epochs: int) -> Distribution | None:
    """The parameter's distribution widened on one side, or None if there is no room there."""
    distribution = parameter.distribution
    values = sorted(distribution.values) if isinstance(distribution, Choice) else [distribution.low, distribution.high]
    whole = all(isinstance(each, int) for each in values) or (
        isinstance(distribution, Range) and isinstance(distribution.q, int)
    )
    edge, inner = (values[-1], values[-2]) if upward else (values[0], values[1])
    allowed = _allowed(parameter, values, whole, epochs)
    # A list goes on at its own spacing, and a range grows by half. Shorter steps are tried where those overshoot.
    beyond: list[float] = []
    for steps in (1, 2, 0.5, 0.25) if isinstance(distribution, Choice) else (0.5, 0.25, 0.1):
        value = edge * (edge / inner) ** steps if is_logarithmic(parameter) else edge + steps * (edge - inner)
        if isinstance(distribution, Range) and is_logarithmic(parameter):  # nothing is known of what lies beyond
            value = min(max(value, edge / _MOST_GROWTH), edge * _MOST_GROWTH)
        if upward and not whole and 0 < inner < edge < 1 <= value:  # a momentum or a share: halve the way to 1
            value = 1 - (1 - edge) / 2
        value = round(value) if whole else _rounded(value, edge)
        if (
            (value > edge if upward else value < edge)
            and value not in beyond
            and allowed(value)
            and (steps >= 1 or not beyond)
        ):
            beyond.append(value)
    if not beyond:
        return None
    if isinstance(distribution, Range):
        return replace(distribution, high=beyond[0]) if upward else replace(distribution, low=beyond[0])
    if is_logarithmic(parameter):
        beyond[1:] = [value for value in beyond[1:] if 1 / _MOST_GROWTH <= value / edge <= _MOST_GROWTH]
    return Choice(tuple(sorted([*values, *beyond[:_NEW_VALUES]])))


def _rounded(value: float, edge: float) -> float:
    """Rounds to the fewest digits that keep the step."""
    step = min(abs(value - edge), abs(value)) or abs(edge)
    return round(value, 1 - math.floor(math.log10(step))) if step else value


def _allowed(parameter: Parameter, values: list[float], whole: bool, epochs: int) -> Callable[[float], bool]:
    adapter = field_adapter(parameter.name, Router({}))

    def allowed(value: float) -> bool:
        if meaning(parameter.name) == "schedule.warmup_epochs" and value > epochs:
            return False
        if adapter is None:  # the task's own argument, of which only the sign can be guessed
            return values[0] < 0 or value > 0 or (value == 0 and not whole)
        try:
            adapter.validate_python(value)
        except ValidationError:
            return False
        return True

    return allowed
