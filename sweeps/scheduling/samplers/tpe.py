"""Optuna's tree-structured Parzen estimator, told what really became of each trial."""

import operator
import random
import warnings
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from sweeps.record.trial import Trial
from sweeps.scheduling.samplers.axes import Axis, outcome_of
from sweeps.scheduling.samplers.base import SobolSampler
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_FEWEST_STARTUP_TRIALS, _MOST_STARTUP_TRIALS = 3, 10
_TRIES = 12


class TpeSampler(SobolSampler):
    """Starts with a Sobol draw per parameter, and falls back on those when the estimator offers nothing new."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._axes = {parameter.name: Axis(parameter.distribution) for parameter in sweep.space.swept}
        self._distributions = {name: axis.distribution for name, axis in self._axes.items()}
        self._trials: dict[str, FrozenTrial] = {}
        self._study: optuna.Study | None = None
        self._added: list[FrozenTrial] = []

    def began(self, trial: Trial, spec: TrialSpec) -> None:
        super().began(trial, spec)
        # A parameter that does not apply gets a random value, which favours none.
        filler, swept = random.Random(f"{self._sweep.file.seed} {trial.id}"), self._sweep.space.swept
        values = {parameter.name: parameter.distribution.at(filler.random()) for parameter in swept} | spec.point
        if all(
            parameter.distribution.holds(values[parameter.name]) for parameter in swept
        ):  # a baseline may lie outside
            self._tell(
                trial, {name: axis.encode(values[name]) for name, axis in self._axes.items()}, TrialState.RUNNING
            )

    def ended(self, trial: Trial) -> None:
        if trial.id not in self._trials:
            return
        self._tell(trial, self._trials[trial.id].params, **outcome_of(trial))

    def _tell(self, trial: Trial, codes: dict[str, Any], state: TrialState, **outcome: Any) -> None:
        self._trials[trial.id] = create_trial(state=state, params=codes, distributions=self._distributions, **outcome)

    def study(self) -> optuna.Study:
        """Made anew if a trial has changed, since a study cannot take back what it was told."""
        trials = list(self._trials.values())
        if self._study is None or not all(map(operator.is_, self._added, trials)):
            directions: list[Any] = [each.goal for each in self._sweep.file.objectives.all]
            self._added = []
            self._study = optuna.create_study(directions=directions, sampler=optuna.samplers.RandomSampler(0))
            self._study.ask()  # a sampler wants a trial to sample for; this one never gets values
        self._study.add_trials(trials[len(self._added) :])
        self._added = trials
        return self._study

    def propose(self) -> TrialSpec | None:
        startup = min(max(len(self._axes), _FEWEST_STARTUP_TRIALS), _MOST_STARTUP_TRIALS)
        told = any(each.state in (TrialState.COMPLETE, TrialState.PRUNED) for each in self._trials.values())
        informed = self._axes and told and len(self._tried) >= startup
        return (self._first_new(self._estimates(), _TRIES) if informed else None) or super().propose()

    def _estimates(self) -> Iterator[Point]:
        # Seeded by the history's length, so that a resumed sweep draws what an unbroken one would.
        seeds = random.Random(f"{self._sweep.file.seed} {len(self._tried)}")
        study = self.study()
        for attempt in range(_TRIES):
            with warnings.catch_warnings(action="ignore"):
                # The best of many candidates is often a point already tried; the best of fewer lies near it.
                candidates = max(24 >> attempt // 2, 1)
                estimator = optuna.samplers.TPESampler(
                    n_startup_trials=0, n_ei_candidates=candidates, multivariate=True, seed=seeds.getrandbits(32)
                )
                codes = estimator.sample_relative(study, study.get_trials(deepcopy=False)[0], self._distributions)
            yield self._sweep.space.point({name: axis.decode(codes[name]) for name, axis in self._axes.items()})
