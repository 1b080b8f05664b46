"""Which recorded trials the present file could have produced."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sweeps.record.state import Record, Trial
from sweeps.spec.plan import Plan, Shape
from sweeps.spec.space import Parameter, Point
from sweeps.spec.sweep import Sweep
from sweeps.spec.values import RESOURCE_NAMES, meaning
from trainables.routing import Settings, field_value

_MISSING = object()


@dataclass
class Adoption:
    plans: dict[str, Plan] = field(default_factory=dict)
    """By trial id."""
    reopened: list[str] = field(default_factory=list)
    """Trials that had ended, and now go on."""
    set_aside: Counter[str] = field(default_factory=Counter)

    @property
    def reasons(self) -> str:
        several = len(self.set_aside) > 1
        return "; ".join(f"{reason} ({count})" if several else reason for reason, count in self.set_aside.items())

    def notice(self) -> str | None:
        count = self.set_aside.total()
        subject = "trial was set aside, and stays" if count == 1 else "trials were set aside, and stay"
        return f"{count} earlier {subject} on disk: {self.reasons}." if count else None


def adopt(record: Record, sweep: Sweep, keep_trials: bool) -> Adoption:
    adoption, identities = Adoption(), set()
    # What --keep-trials carried over to this code stays carried over.
    carried = {name for launch in record.launches if launch.code == sweep.code.fingerprint for name in launch.adopted}
    searched = [trial for trial in record.trials.values() if trial.confirms is None]
    for trial in sorted(searched, key=lambda each: each.code != sweep.code.fingerprint):
        plan = _replan(trial, sweep, keep_trials or trial.id in carried)
        if isinstance(plan, Plan) and plan.identity not in identities:
            identities.add(plan.identity)
            adoption.plans[trial.id] = plan
        else:
            adoption.set_aside[plan if isinstance(plan, str) else "trained again since"] += 1
    nothing_scored = all(record.trials[name].score is None for name in adoption.plans)
    fruitless = {launch.number for launch in record.launches if launch.search_began is None}
    for trial in record.trials.values():
        in_fruitless = trial.confirms is None and any(each.launch in fruitless for each in trial.attempts[-1:])
        nothing_worked = nothing_scored or in_fruitless
        plan_of = adoption.plans.get(trial.confirms or trial.id)
        if plan_of and _goes_on(trial, plan_of, sweep, nothing_worked):
            adoption.reopened.append(trial.id)
    return adoption


def _replan(trial: Trial, sweep: Sweep, any_code: bool) -> Plan | str:
    if trial.code != sweep.code.fingerprint and not any_code:
        return "the task's code changed (--keep-trials keeps them)"
    if trial.metric.model_dump() != sweep.file.metric.model_dump():
        return "the metric changed"
    recorded = Plan(trial.parameters, Settings.from_json(trial.settings), Shape(*trial.shape))
    point: Point = {}
    for parameter in sweep.space.ordered:
        if parameter.applies(point):
            point[parameter.name] = _value_then(parameter, recorded, sweep)
            if parameter.swept and not parameter.distribution.holds(point[parameter.name]):
                return f"{parameter.name} is outside its present range"
    plan = sweep.planner.plan(point)
    if isinstance(plan, str):
        return "the combination is now left out"
    # The recorded arguments leave out those at their default, which an edit of the code may have changed.
    if plan.identity == Plan(point, recorded.settings, recorded.shape).identity or (
        any_code and _same_but_for_defaults(plan, recorded)
    ):
        return plan
    now, then = (
        {**each.settings.training.model_dump(exclude={"verbose"}), "seed": each.settings.seed, "resources": each.shape}
        for each in (plan, recorded)
    )
    changed = next((name for name in now if now[name] != then[name]), "an argument of the task")
    return f"{changed} changed"


def _same_but_for_defaults(plan: Plan, recorded: Plan) -> bool:
    def bare(each: Plan) -> str:
        return Plan({}, Settings(each.settings.training, {}, each.settings.seed), each.shape).identity

    then = {meaning(name): value for name, value in recorded.point.items()}
    return bare(plan) == bare(recorded) and all(
        then.get(meaning(name), value) == value for name, value in plan.point.items()
    )


def _value_then(parameter: Parameter, recorded: Plan, sweep: Sweep) -> Any:
    """The value that a recorded trial had, whether it was a parameter then, a fixed setting or a default."""
    name, router = parameter.name, sweep.planner.router
    if not parameter.swept:
        return parameter.distribution.nth(0)
    then = {meaning(each): value for each, value in recorded.point.items()}
    if meaning(name) in then:
        return then[meaning(name)]
    if name == "seed":
        return recorded.settings.seed
    if meaning(name) in RESOURCE_NAMES:
        return recorded.shape[RESOURCE_NAMES.index(meaning(name))]
    path = router.training_path(name)
    if path and not router.replaced_by(path):
        return field_value(recorded.settings.training, path)
    for function, argument in router.takers(name):
        if argument in recorded.settings.arguments.get(function, {}):
            return recorded.settings.arguments[function][argument]
        if (declared := router.signatures[function].arguments.get(argument)) and declared.default is not None:
            return json.loads(declared.default)
    return _MISSING


def _goes_on(trial: Trial, plan: Plan, sweep: Sweep, nothing_worked: bool) -> bool:
    if trial.status == "stopped":
        return trial.ending.get("reason") != "time_budget" and len(trial.epochs) not in sweep.checks(plan)
    if trial.status in ("failed", "out_of_memory"):
        # Then the cause lay outside the settings, and the user may have removed it.
        return (
            nothing_worked or trial.ending.get("reason") == "lost" or trial.ending.get("code") != sweep.code.fingerprint
        )
    return False
