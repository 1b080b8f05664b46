"""Values and ends of ranges at which no trial gives a score."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sweeps.record.trial import MACHINES_FAULTS, UNSCORED, Trial
from sweeps.reporting.evidence import Evidence, position
from sweeps.spec.distributions import Around, Choice, Distribution, Range, same
from sweeps.spec.space.search_space import Parameter
from sweeps.wording import value_text

_FEWEST, _CHANCE = 2, 0.05


@dataclass(frozen=True)
class FailingRegion:
    parameter: Parameter
    words: str
    trials: list[Trial]
    bound: float | None = None
    """For a range: a value between its trials and the nearest that gave a score."""

    def left_out_of(self, distribution: Distribution) -> Distribution | None:
        """None if it cannot be narrowed."""
        value = self.trials[0].parameters[self.parameter.name]
        if isinstance(distribution, Choice):
            kept = [at for at, each in enumerate(distribution.values) if not same(each, value)]
            weights = distribution.probabilities and [distribution.probabilities[at] for at in kept]
            shares = tuple(weight / sum(weights) for weight in weights) if weights else None
            return Choice(tuple(map(distribution.nth, kept)), shares)
        if self.bound is None or not (distribution.bounded or isinstance(distribution, Around)):
            return None
        narrow = replace(distribution, high=self.bound) if value > self.bound else replace(distribution, low=self.bound)
        return replace(narrow, centre=narrow.nearest(narrow.centre)) if isinstance(narrow, Around) else narrow


def failing_regions(evidence: Evidence) -> Iterator[FailingRegion]:
    """The largest first. Each holds failures that no larger one explains, too many to have met there by chance."""
    ended = evidence.placed(each for each in evidence.standings.ranked if each.finished)
    failed = [each for each in ended if each.status in UNSCORED and each.ending.get("reason") not in MACHINES_FAULTS]
    scored = evidence.placed(evidence.scored)
    found = [region for each in evidence.space.swept for region in _regions(each, failed, scored)] if scored else []
    unexplained = set(failed)
    while found:
        found.remove(region := max(found, key=lambda each: len(unexplained.intersection(each.trials))))
        own = unexplained.intersection(region.trials)
        elsewhere = len(unexplained - own)
        if len(own) >= _FEWEST and math.pow((elsewhere + 0.5) / (elsewhere + len(scored) + 1), len(own)) < _CHANCE:
            unexplained -= own
            yield region


def _regions(parameter: Parameter, failed: list[Trial], scored: list[Trial]) -> Iterator[FailingRegion]:
    name, distribution = parameter.name, parameter.distribution
    bad = {trial: trial.parameters[name] for trial in failed if name in trial.parameters}
    if not (good := [trial.parameters[name] for trial in scored if name in trial.parameters]):
        return
    if isinstance(distribution, Range):
        for sign, word in ((1, "more"), (-1, "less")):
            edge = sign * max(sign * value for value in good)
            if beyond := [trial for trial, value in bad.items() if sign * value > sign * edge]:
                first = sign * min(sign * bad[trial] for trial in beyond)
                between = distribution.at((position(parameter, edge) + position(parameter, first)) / 2)
                between = distribution.nearest(float(f"{between:.2g}"))
                bound = between if sign * edge <= sign * between < sign * first else edge
                yield FailingRegion(parameter, f"{name} {value_text(first)} or {word}", beyond, bound)
        return
    for value in (each for each in distribution.values if not any(same(each, other) for other in good)):
        yield FailingRegion(parameter, f"{name}={value_text(value)}", [each for each in bad if same(bad[each], value)])
