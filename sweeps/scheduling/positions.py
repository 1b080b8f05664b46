"""Which of a trial's reports stands for each rung."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from sweeps.record.trial import Trial
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_NEAREST = 0.49  # of the way to the next report


class Reported(Protocol):
    @property
    def metrics(self) -> dict[str, float]: ...
    @property
    def counters(self) -> dict[str, float]: ...
    @property
    def share(self) -> float | None: ...


class Reached(NamedTuple):
    report: int
    rung: int


def untrained_reports(facts: Mapping[str, Any], first: Reported) -> int:
    """1 if a trial's first report comes before any training. With no optimizer to tap, counters at 0 are taken so."""
    if "reports_before_training" in facts:
        return int(facts["reports_before_training"])
    return int(0 in first.counters.values())


def position(sweep: Sweep, number: int, report: Reported) -> float:
    """In reports, or in the units of `metric.step`."""
    return report.metrics.get(sweep.file.metric.step or "", number)


def reached_at(
    sweep: Sweep, spec: TrialSpec, trial: Trial, number: int, report: Reported, lead: int, share: float | None = None
) -> list[Reached]:
    """The rungs that this report shows to be passed. The first with a known `share` settles those before it too.

    `lead` is the number of untrained reports.
    """
    before, share = trial.epochs[number - 2] if number > 1 else None, share or report.share
    if share is None or not sweep.goes_by_shares:
        low, high = position(sweep, number - 1, before) if before else 0, position(sweep, number, report)
        return [Reached(number, rung) for rung in sweep.rungs(spec) if low < rung <= high][-1:]
    span, trained = sweep.span(spec) or 1, max(number - lead, 1)
    low = (before.share or 0) * span * (1 + _NEAREST / max(trained - 1, 1)) if before else 0
    pace = share * span / trained
    if not pace:
        return []
    found = {
        number if low else min(lead + max(math.ceil(rung / pace - _NEAREST), 1), number): rung
        for rung in sweep.rungs(spec)
        if low < rung <= pace * (trained + _NEAREST)
    }
    return [Reached(*pair) for pair in found.items()]


def reached_in_hindsight(sweep: Sweep, spec: TrialSpec, trial: Trial) -> list[Reached]:
    """Those of a trial whose length was unknown until it completed."""
    if trial.status != "completed" or not trial.epochs or trial.epochs[-1].share != 0 or not sweep.goes_by_shares:
        return []
    number, lead = len(trial.epochs), untrained_reports(trial.facts, trial.epochs[0])
    return [each for each in reached_at(sweep, spec, trial, number, trial.epochs[-1], lead, 1) if each.report < number]


def all_reached(sweep: Sweep, spec: TrialSpec, trial: Trial) -> Iterator[tuple[int, Reached]]:
    """Each with the number of the report that showed it."""
    lead = untrained_reports(trial.facts, trial.epochs[0]) if trial.epochs else 0
    for epoch in trial.epochs if sweep.rungs(spec) else ():
        yield from ((epoch.number, each) for each in reached_at(sweep, spec, trial, epoch.number, epoch, lead))
