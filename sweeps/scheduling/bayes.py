"""Optuna's tree-structured Parzen estimator, told what really became of each trial."""

import math
import random
import warnings
from collections.abc import Iterator

import optuna
from optuna.trial import TrialState

from sweeps.record.state import Trial
from sweeps.scheduling.axes import Axis
from sweeps.scheduling.samplers import SobolSampler
from sweeps.spec.space import Point
from sweeps.spec.sweep import Sweep
from sweeps.spec.trial_spec import TrialSpec

_FEWEST_STARTUP_TRIALS, _MOST_STARTUP_TRIALS = 3, 10
_TRIES = 12


class BayesSampler(SobolSampler):
    """Starts with a Sobol draw per parameter, and falls back on those when the estimator offers nothing new."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._axes = {each.name: Axis(each.distribution) for each in sweep.space.swept}
        self._distributions = {name: axis.distribution for name, axis in self._axes.items()}
        self.study = optuna.create_study(direction=sweep.file.metric.goal, sampler=optuna.samplers.RandomSampler(0))
        self.study.ask()
        self._asking = self.study.trials[0]  # a sampler wants a trial to sample for; this one never gets values
        self._running: dict[str, optuna.Trial] = {}
        self._told = 0

    def _draws(self) -> Iterator[Point]:
        """The middle of every range comes first: it is the user's own best guess, and sets the bar for stopping."""
        space = self._sweep.space
        yield space.at([0.5] * len(space.swept))
        yield from super()._draws()

    def began(self, trial: Trial, spec: TrialSpec) -> None:
        super().began(trial, spec)
        # A parameter that does not apply gets a random value, which favours none.
        filler = random.Random(f"{self._sweep.file.seed} {trial.id}")
        values = {each.name: each.distribution.at(filler.random()) for each in self._sweep.space.swept} | spec.point
        self.study.enqueue_trial({name: axis.encode(values[name]) for name, axis in self._axes.items()})
        self._running[trial.id] = self.study.ask(self._distributions)

    def ended(self, trial: Trial) -> None:
        told = self._running.pop(trial.id)
        if trial.status == "completed" and trial.score is not None:
            self.study.tell(told, trial.score)
        elif trial.status == "failed":
            self.study.tell(told, state=TrialState.FAIL)
            return
        else:  # Optuna ranks a pruned trial below all completed ones, by how far it came and then by its score
            told.report(*((math.nan, 0) if trial.score is None else (trial.score, len(trial.epochs))))
            self.study.tell(told, state=TrialState.PRUNED)
        self._told += 1

    def propose(self) -> TrialSpec | None:
        startup = min(max(len(self._axes), _FEWEST_STARTUP_TRIALS), _MOST_STARTUP_TRIALS)
        informed = self._axes and self._told and len(self._tried) >= startup
        return (self._first_new(self._estimates(), _TRIES) if informed else None) or super().propose()

    def _estimates(self) -> Iterator[Point]:
        # Seeded by the history's length, so that a resumed sweep draws what an unbroken one would.
        seeds = random.Random(f"{self._sweep.file.seed} {len(self._tried)}")
        for attempt in range(_TRIES):
            with warnings.catch_warnings(action="ignore"):
                # The best of many candidates is often a point already tried; the best of fewer lies near it.
                candidates = max(24 >> attempt // 2, 1)
                estimator = optuna.samplers.TPESampler(
                    n_startup_trials=0, n_ei_candidates=candidates, multivariate=True, seed=seeds.getrandbits(32)
                )
                codes = estimator.sample_relative(self.study, self._asking, self._distributions)
            yield self._sweep.space.point({name: axis.decode(codes[name]) for name, axis in self._axes.items()})
