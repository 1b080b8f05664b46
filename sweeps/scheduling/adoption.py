"""Which recorded trials the present file could have produced. A trial is known by what it ran with and what it read."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sweeps.record.inputs import Inputs
from sweeps.record.state import Record
from sweeps.record.trial import BUDGETS, MACHINES_FAULTS, STEERED, Trial
from sweeps.scheduling.average_over import averaged
from sweeps.scheduling.positions import all_reached, reached_in_hindsight
from sweeps.scheduling.stopping import EarlyStopper
from sweeps.spec.space.search_space import Parameter, Point
from sweeps.spec.space.trial_spec import TrialResources, TrialSpec, whole
from sweeps.spec.space.values import meaning
from sweeps.spec.sweep import Sweep
from trainables.task.routing import Settings

_MISSING = object()


@dataclass
class Adoption:
    specs: dict[str, TrialSpec] = field(default_factory=dict)
    """The settings of the trials that count, by trial id."""
    reopened: list[str] = field(default_factory=list)
    """Trials that had ended, and now go on."""
    kept: list[str] = field(default_factory=list)
    """Trials that from now on also count for today's files."""
    dropped: list[str] = field(default_factory=list)
    """Reruns that no longer fit, though their finalist does."""
    keeps_trials: bool = False
    """Whether the user vouches for them all, so that no canary is needed."""
    set_aside: Counter[str] = field(default_factory=Counter)

    @property
    def reasons(self) -> str:
        several = len(self.set_aside) > 1
        return "; ".join(
            f"{reason} ({count})" if several else reason for reason, count in self.set_aside.most_common(5)
        )

    def notice(self) -> str | None:
        count = self.set_aside.total()
        subject = "trial was set aside, and stays" if count == 1 else "trials were set aside, and stay"
        return f"{count} earlier {subject} on disk: {self.reasons}." if count else None


def adopt(
    record: Record, sweep: Sweep, inputs: Inputs, keep_trials: bool = False, retry_failed: bool = False
) -> Adoption:
    adoption, identities = Adoption(keeps_trials=keep_trials), set()
    changes = {name: inputs.change_since(trial) for name, trial in record.trials.items()}
    searched = [trial for trial in record.trials.values() if trial.confirms is None]
    for trial in sorted(searched, key=lambda each: (changes[each.id] is not None, each.id not in record.members)):
        change = changes[trial.id]
        spec = _respecify(trial, sweep, edited=change is not None or inputs.was_kept(trial))
        if change and not keep_trials and (isinstance(spec, TrialSpec) or trial.id in record.members):
            spec = f"{change} changed (--keep-trials keeps them)"
        if isinstance(spec, TrialSpec) and spec.identity not in identities:
            identities.add(spec.identity)
            adoption.specs[trial.id] = spec
        else:
            adoption.set_aside[spec if isinstance(spec, str) else "trained again since"] += 1
    adoption.specs = {trial.id: adoption.specs[trial.id] for trial in searched if trial.id in adoption.specs}
    nothing_scored = all(averaged(record.trials[name], record, sweep.file).score is None for name in adoption.specs)
    fruitless = {launch.number for launch in record.launches if launch.search_began is None}
    lost_rivals = any(trial.is_stale for trial in record.members.values())
    misjudged = _misjudged([record.trials[name] for name in adoption.specs], adoption.specs, sweep, lost_rivals)
    for trial in record.trials.values():
        if (adopted := adoption.specs.get(trial.confirms or trial.id)) is None:
            continue
        is_unjudged = trial.confirms and not trial.is_refit and _other_metric(trial, sweep)
        if is_unjudged or (trial.confirms and changes[trial.id] and not keep_trials):
            adoption.dropped.append(trial.id)
            continue
        if changes[trial.id] or not trial.versions:
            adoption.kept.append(trial.id)
        in_fruitless = trial.confirms is None and any(attempt.launch in fruitless for attempt in trial.attempts[-1:])
        # Then the cause of a failure lay outside the settings, and the user may have removed it.
        retry = retry_failed or nothing_scored or in_fruitless or changes[trial.id] is not None
        if trial.ending.get("reason") != STEERED and (trial.id in misjudged or _goes_on(trial, adopted, sweep, retry)):
            adoption.reopened.append(trial.id)
    return adoption


def _respecify(trial: Trial, sweep: Sweep, edited: bool) -> TrialSpec | str:
    if _other_metric(trial, sweep):
        return "the metric changed"
    defaults = sweep.maker.defaults if trial.defaults is None else trial.defaults
    recorded = TrialSpec(trial.drawn, Settings.from_json(trial.settings), TrialResources(*trial.resources), defaults)
    if sweep.baseline and not _difference(sweep.baseline, recorded, edited):
        return sweep.baseline
    point: Point = {}
    then = {meaning(name): value for name, value in trial.drawn.items()}
    for parameter in sweep.space.ordered:
        if parameter.applies(point):
            point[parameter.name] = value = _value_then(parameter, then, recorded, sweep)
            if parameter.swept and not parameter.distribution.holds(value):
                return f"{parameter.name} is {'new' if value is _MISSING else 'outside its present range'}"
    spec = sweep.maker.spec(point)
    if isinstance(spec, str):
        return "the combination is now left out"
    changed = _difference(spec, recorded, edited)
    if trial.defaults is None and edited:  # format 1 left out what equalled a default, which may since have changed
        changed = changed or next(
            (name for name, value in point.items() if then.get(meaning(name), value) != value), None
        )
    return f"{changed} changed" if changed else spec


def _difference(spec: TrialSpec, recorded: TrialSpec, edited: bool) -> str | None:
    then = recorded.loop
    changed = next((name for name, value in spec.loop.items() if then.get(name) != value), None)
    return changed or _changed_argument(spec, recorded, edited)


def _changed_argument(spec: TrialSpec, recorded: TrialSpec, edited: bool) -> str | None:
    """After an edit that the user has vouched for, only the values that the file gives or gave are held to."""
    for function, defaults in spec.defaults.items():
        passed = [each.settings.arguments.get(function, {}) for each in (spec, recorded)]
        now, then = defaults | passed[0], (defaults if edited else {}) | recorded.defaults.get(function, {}) | passed[1]
        for name in passed[0] | passed[1] if edited else now | then:
            if name not in now or name not in then or not _same(now[name], then[name]):
                return name
    return None


def _same(now: Any, then: Any) -> bool:
    """As JSON, where 1.0 is 1 and true is not. The quick test first, since a resume makes it for every value."""
    return repr(now) == repr(then) or len({json.dumps(whole(each), sort_keys=True) for each in (now, then)}) == 1


def _other_metric(trial: Trial, sweep: Sweep) -> bool:
    """Whether the record cannot tell how it would have done. The metric also decides which reports are epochs."""
    name = sweep.file.metric.name
    if trial.facts.get("follows_metric") and (name, sweep.file.metric.goal) != (trial.metric.name, trial.metric.goal):
        return True
    if name == trial.metric.name:
        step = sweep.file.metric.step
        return step is not None and not all(step in epoch.metrics for epoch in trial.epochs)
    finite = all(math.isfinite(epoch.metrics.get(name, math.nan)) for epoch in trial.epochs)
    same_reports = sweep.runner.follows_training or name in trial.facts.get("companions", ())
    step = sweep.file.metric.step
    is_placed = step is None or all(step in epoch.metrics for epoch in trial.epochs)
    return not (same_reports and finite and is_placed) or (trial.status == "diverged" and "reason" not in trial.ending)


def _value_then(parameter: Parameter, then: Point, recorded: TrialSpec, sweep: Sweep) -> Any:
    """The value that a recorded trial had, whether it was a parameter then, a fixed setting or a default."""
    name = parameter.name
    if not parameter.swept:
        return parameter.distribution.nth(0)
    if meaning(name) in then:
        return recorded.point.get(name, then[meaning(name)])
    return sweep.maker.value_in(recorded, name).get(name, _MISSING)


def _misjudged(trials: list[Trial], specs: dict[str, TrialSpec], sweep: Sweep, lost_rivals: bool) -> set[str]:
    """The trials that were stopped by other objectives, other limits or stale rivals, and that now go on."""
    stopper, found = EarlyStopper(bool(sweep.file.metrics)), set[str]()
    if not lost_rivals and all(repr(trial.objectives) == repr(sweep.file.objectives) for trial in trials):
        return found
    for _ in range(2):  # the first round only fills the rungs
        found.clear()
        for trial in trials:
            rungs, curve = sweep.rungs(specs[trial.id]), _rescored(trial, sweep)
            reached = [each for _, each in all_reached(sweep, specs[trial.id], trial)]
            for reports, step in [*reached, *reached_in_hindsight(sweep, specs[trial.id], trial)]:
                number, eta = list(rungs).index(step), rungs[step]
                if (metrics := sweep.file.objectives.at_rung(curve[:reports])) is None:
                    continue
                passes = stopper.goes_on(
                    trial.id,
                    number,
                    sweep.file.objectives.standing(metrics),
                    sweep.is_warming(specs[trial.id], trial.facts, reports),
                    eta,
                )
                if passes and trial.status == "stopped" and step == trial.ending.get("rung", len(trial.epochs)):
                    found.add(trial.id)
    return found


def _rescored(trial: Trial, sweep: Sweep) -> list[dict[str, float]]:
    given, window = [epoch.given for epoch in trial.epochs], sweep.file.metric.window or 1
    return [
        sweep.file.objectives.smoothed(metrics, reversed(given[max(index - window, 0) : index]))
        for index, metrics in enumerate(given)
    ]


def _goes_on(trial: Trial, spec: TrialSpec, sweep: Sweep, retry: bool) -> bool:
    if trial.status == "stopped":
        rung = trial.ending.get("rung", len(trial.epochs))
        is_baseline = sweep.baseline is not None and spec.identity == sweep.baseline.identity
        return is_baseline or (trial.ending.get("reason") not in BUDGETS and rung not in sweep.rungs(spec))
    if trial.ending.get("reason") == "timeout" and (sweep.file.trial_timeout or math.inf) > trial.ending["timeout"]:
        return True
    return trial.status in ("failed", "out_of_memory") and (retry or trial.ending.get("reason") in MACHINES_FAULTS)
