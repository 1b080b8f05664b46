"""`method: optuna`: any of Optuna's samplers, or the user's own, in a study that is held in memory.

Some samplers keep their state in the study, as a pickle, which must not go into the record. So a resumed sweep asks
the sampler for each recorded trial again, and tells it the outcomes in their order.
"""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from sweeps.errors import SweepError
from sweeps.record.trial import MACHINES_FAULTS, Trial
from sweeps.scheduling.samplers.axes import Axis, outcome_of
from sweeps.scheduling.samplers.base import Sampler
from sweeps.scheduling.samplers.optuna_loading import described, load_sampler
from sweeps.spec.distributions import Choice, Distribution
from sweeps.spec.schema import OptunaSampler
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_MOST_ASKS = 50
_GO_ON = "Nothing is lost: mend or replace it, and run the same command to go on"


class _Suggestion:
    """A parameter as `suggest_float`, `suggest_int` or `suggest_categorical` would have it, or else by its quantile."""

    def __init__(self, given: Distribution) -> None:
        self._given, self._by_quantile = given, None
        self.distribution: BaseDistribution
        if isinstance(given, Choice):
            labels = [json.dumps(value) if isinstance(value, list | dict) else value for value in given.values]
            are_distinct = len(set(labels)) == len(labels)  # Optuna takes true for 1
            self._labels = Choice(tuple(labels if are_distinct else map(json.dumps, given.values)))
            self.distribution = CategoricalDistribution(self._labels.values)
        elif given.family == "int_uniform":
            self.distribution = IntDistribution(int(given.low), int(given.high))
        elif given.bounded and given.q is None:
            self.distribution = FloatDistribution(given.low, given.high, log=given.family == "log_uniform")
        else:
            self._by_quantile = Axis(given)
            self.distribution = self._by_quantile.distribution

    def encode(self, value: Any) -> Any:
        if isinstance(self._given, Choice):
            return self._labels.nth(self._given.index(value) or 0)
        return self._by_quantile.encode(value) if self._by_quantile else value

    def ask(self, asked: optuna.Trial, name: str) -> Any:
        law: Any = self.distribution
        if isinstance(self._given, Choice):
            return self._given.nth(self._labels.values.index(asked.suggest_categorical(name, law.choices)))
        if isinstance(law, IntDistribution):
            code: float = asked.suggest_int(name, law.low, law.high)
        else:
            code = float(asked.suggest_float(name, law.low, law.high, log=law.log))
        if not law.low <= code <= law.high:
            raise SweepError(f"it gave {name} the value {code}, outside {law.low:g} to {law.high:g}")
        return self._by_quantile.decode(code) if self._by_quantile else code


class AnyOptunaSampler(Sampler):
    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._suggestions = {each.name: _Suggestion(each.distribution) for each in sweep.space.swept}
        self._storage = optuna.storages.InMemoryStorage()
        directions: list[Any] = [each.goal for each in sweep.file.objectives.all]
        self._study = optuna.create_study(storage=self._storage, sampler=load_sampler(sweep), directions=directions)
        self._study.stop = self._on_exhausted  # type: ignore[method-assign]  # Optuna's own works only in optimize()
        self._is_exhausted = False
        self._proposed: tuple[optuna.Trial | None, TrialSpec | None] = None, None
        self._passed_over: list[TrialSpec] = []
        """Proposals that were not used, as when a recorded trial took their place. A grid does not repeat them."""
        self._numbers: dict[str, int] = {}
        """Of the Optuna trial that stands for each identity."""
        self._identities: dict[str, str] = {}

    def _on_exhausted(self) -> None:
        self._is_exhausted = True

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            cause = str(error) if isinstance(error, SweepError) else f"it raised {described(error)}"
            raise SweepError(self._sweep.document.locate(("sampler",), f"{cause}. {_GO_ON}")) from None

    def propose(self) -> TrialSpec | None:
        """A sampler that only repeats itself is helped out by a random draw."""
        with self._calling():
            self._proposed = self._ask_for_new()
        return self._proposed[1]

    def _ask_for_new(self) -> tuple[optuna.Trial | None, TrialSpec | None]:
        unused, its_spec = self._proposed
        if unused and its_spec:
            self._study.tell(unused, state=TrialState.FAIL)
            self._passed_over.append(its_spec)
        for _ in range(_MOST_ASKS):
            if self._is_exhausted:
                return None, next((each for each in self._passed_over if each.identity not in self._tried), None)
            spec = self._sweep.maker.spec(self._point(asked := self._study.ask()))
            if isinstance(spec, TrialSpec) and spec.identity not in self._tried:
                return asked, spec
            # A generation is full only once so many trials have a value, so a repeat gets that of the first.
            number = self._numbers.get(spec.identity) if isinstance(spec, TrialSpec) else None
            first = None if number is None else self._study.get_trials(deepcopy=False)[number]
            if isinstance(spec, str) or (first and first.state == TrialState.COMPLETE):
                self._study.tell(asked, first.values if first else self._worst)
            else:
                self._study.tell(asked, state=TrialState.FAIL)
        return None, super().propose()

    def _point(self, asked: optuna.Trial) -> Point:
        point: Point = {}
        for each in self._sweep.space.ordered:
            if each.applies(point):
                point[each.name] = (
                    self._suggestions[each.name].ask(asked, each.name) if each.swept else each.distribution.nth(0)
                )
        return point

    @property
    def _worst(self) -> list[float]:
        return [-math.inf if each.goal == "maximize" else math.inf for each in self._sweep.file.objectives.all]

    def began(self, trial: Trial, spec: TrialSpec) -> None:
        if trial.id in self._identities:
            return
        is_ours, is_same_sampler = (
            self._proposed[1] is spec,
            trial.sampler == (self._sweep.file.sampler or OptunaSampler()),
        )
        if is_same_sampler and not (is_ours or trial.picked_by or trial.is_baseline):
            self.propose()
            is_ours = True
        super().began(trial, spec)
        self._identities[trial.id] = spec.identity
        asked, proposed = self._proposed if is_ours else (None, None)
        if asked and proposed and proposed.identity == spec.identity:
            self._numbers[spec.identity], self._proposed = asked.number, (None, None)
        else:
            self._add(spec, self._study.get_trials(deepcopy=False)[asked.number].system_attrs if asked else {})

    def _add(self, spec: TrialSpec, state_of_sampler: dict[str, Any]) -> None:
        """Enters a trial that the sampler did not just propose, in the generation of the one that it did."""
        swept = [each for each in self._sweep.space.swept if each.name in spec.point]
        if all(each.distribution.holds(spec.point[each.name]) for each in swept):  # a baseline may lie outside
            values = {each.name: self._suggestions[each.name].encode(spec.point[each.name]) for each in swept}
            laws = {name: self._suggestions[name].distribution for name in values}
            self._numbers[spec.identity] = len(self._study.get_trials(deepcopy=False))
            self._study.add_trial(
                create_trial(state=TrialState.RUNNING, params=values, distributions=laws, system_attrs=state_of_sampler)
            )

    def ended(self, trial: Trial) -> None:
        """Many samplers learn only from completed trials, so one that diverged or broke a limit is the worst one."""
        if (number := self._numbers.get(identity := self._identities[trial.id])) is None:
            return
        outcome, told = outcome_of(trial), self._study.get_trials(deepcopy=False)[number]
        if trial.ending.get("reason") in MACHINES_FAULTS:
            outcome = {"state": TrialState.FAIL}
        elif trial.status != "stopped" and outcome["state"] == TrialState.PRUNED:
            outcome = {"state": TrialState.COMPLETE, "values": self._worst}
        with self._calling():
            if told.state.is_finished():  # it had paused, and a study cannot take back what it was told
                if outcome["state"] == TrialState.COMPLETE:
                    self._numbers[identity] = len(self._study.get_trials(deepcopy=False))
                    about = {name: getattr(told, name) for name in ("params", "distributions", "system_attrs")}
                    self._study.add_trial(create_trial(**about, **outcome))
                return
            for step, value in outcome.get("intermediate_values", {}).items():
                self._storage.set_trial_intermediate_value(number, step, value)  # in a storage of one study, its id
            self._study.tell(
                number, outcome["values"] if outcome["state"] == TrialState.COMPLETE else None, outcome["state"]
            )
