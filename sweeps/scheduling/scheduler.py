"""The search's decisions: what to train next, and whether a trial goes on. It runs nothing and writes nothing."""

import bisect
import math
import re
from collections import deque
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sweeps.messages import Report
from sweeps.record.trial import MACHINES_FAULTS, UNSCORED, Trial
from sweeps.scheduling.promotion import Paused, Promotion
from sweeps.scheduling.samplers import make_sampler
from sweeps.scheduling.samplers.base import Observation
from sweeps.scheduling.standings import rank_key
from sweeps.scheduling.stopping import EarlyStopper
from sweeps.spec.objectives import Metrics
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_KEPT_FOR_THE_END = 2.4  # trainings of a budget, which go to finishing the best paused trials


@dataclass(frozen=True)
class Start:
    spec: TrialSpec


@dataclass(frozen=True)
class Resume:
    trial: Trial


@dataclass(frozen=True)
class Continue:
    pass


@dataclass(frozen=True)
class Stop:
    rung: int
    paused: bool = False


class Scheduler:
    """`epochs_left` is what the budgets leave, for one more trial."""

    def __init__(self, sweep: Sweep, trials: Iterable[Trial], specs: Mapping[str, TrialSpec]) -> None:
        """`trials` are those of earlier launches, from which all that it knows is rebuilt."""
        self._sweep, self._sampler, self._stopper = sweep, make_sampler(sweep), EarlyStopper()
        self._objectives = sweep.file.objectives
        self._promotion = Promotion(
            self._stopper, self._sampler.acquisitions if self._sampler.offers.ranks_paused else None
        )
        self.specs: dict[str, TrialSpec] = {}
        self.ranked: list[Trial] = []
        """The trials that have ended or are paused, the best first."""
        self._unfinished: deque[Trial] = deque()
        self._doomed: dict[str, int] = {}
        self._longest, self._lengths = 0, set[int]()
        self._completed, self._mean_length, self._runs = 0, 0.0, len(sweep.file.runs)
        self._shortest = min(sweep.survey.specs, key=lambda spec: spec.settings.training.epochs)
        self._replay(list(trials), specs)
        known = {each.identity for each in self.specs.values()}
        baseline = {sweep.baseline.identity} if sweep.baseline else set()
        self._baseline = sweep.baseline if baseline - known else None
        self.planned = max(sweep.run_cap, len(known - baseline)) + len(baseline)
        if self._sampler.specs is not None:
            self.planned = min(self.planned, len({each.identity for each in self._sampler.specs} | known | baseline))
        elif sweep.survey.exact:
            self.planned = min(self.planned, len({each.identity for each in sweep.survey.specs} | known | baseline))

    def _replay(self, trials: list[Trial], specs: Mapping[str, TrialSpec]) -> None:
        """In the order in which it happened, on which the model's fits depend."""
        happenings: list[tuple[int, Trial, int]] = []
        for trial in trials:
            self.on_start(trial, specs[trial.id])
            steps = (step for step in self._sweep.rungs(specs[trial.id]) if step <= len(trial.epochs))
            happenings += [(trial.arrivals[step - 1], trial, step) for step in steps if step != trial.final_step]
            self._longest = max(self._longest, len(trial.epochs))
            if trial.finished:
                happenings.append((trial.ended_at, trial, 0))
            elif not trial.ending:  # else only the other runs of its setting are left
                (self._unfinished.appendleft if trial.is_baseline else self._unfinished.append)(trial)
        for _, trial, step in sorted(happenings, key=lambda each: (each[0], not each[2])):
            if not step:
                self.on_end(trial)
                continue
            self._passes(trial, step, [epoch.metrics for epoch in trial.epochs[:step]], trial.facts)
            if trial.paused and trial.ending["rung"] == step and self._sweep.pauses:
                self._pause(trial, step)

    @property
    def backlog(self) -> int:
        return len(self._unfinished) + max(self.planned - len(self.specs), 0)

    @property
    def owes_baseline(self) -> bool:
        """Whether the baseline has yet to finish. It runs whatever the budget."""
        return self._baseline is not None or any(each.is_baseline for each in self._unfinished)

    @property
    def paused(self) -> Collection[str]:
        return self._promotion.paused.keys()

    def suggest(self, epochs_left: float = math.inf, busy: Container[str] = ()) -> Start | Resume | None:
        """A trial that is `busy` has paused, but its process has not ended yet."""
        if spec := self._baseline:
            self._baseline = None
            return Start(spec)
        if self._unfinished:
            return Resume(self._unfinished.popleft())
        if chosen := self._to_resume(epochs_left, busy):
            del self._promotion.paused[chosen.trial.id]
            self.ranked.remove(chosen.trial)
            self._sampler.began(chosen.trial, self.specs[chosen.trial.id])
            return Resume(chosen.trial)
        if not self.backlog or (self.specs and self._cost(self._shortest) > epochs_left):
            return None
        if spec := self._sampler.propose():
            return None if self.specs and self._cost(spec) > epochs_left else Start(spec)
        self.planned = len(self.specs)
        return self.suggest(epochs_left, busy)

    def _cost(self, spec: TrialSpec, done: float = 0) -> float:
        """The epochs that a setting takes to finish, with its other runs. Where its length is not known, a little."""
        training, length = spec.settings.training, float(spec.settings.training.epochs)
        if not self._sweep.runner.follows_training:
            return 1e-9
        if training.patience:
            length = min(length, self._mean_length)
        return max(length - done, training.epoch_at(1)) + (self._runs - 1) * length

    def owed(self, trial: Trial, spec: TrialSpec) -> float:
        """The epochs that a running trial, or another run of a setting, needs to finish."""
        others = self._cost(spec) - self._cost(spec) / self._runs
        return 0 if trial.finished else self._cost(spec, trial.epochs_run) - others * (trial.confirms is not None)

    def _to_resume(self, epochs_left: float, busy: Container[str]) -> Paused | None:
        can_start, file, training = self.planned > len(self.specs), self._sweep.file, self._cost(self._shortest)
        nothing_else_to_buy = not can_start and self._sampler.offers.ranks_paused and file.epoch_budget
        if not nothing_else_to_buy and epochs_left >= _KEPT_FOR_THE_END * training:
            return self._promotion.choose(epochs_left, can_start, busy)
        # A budget in which no trial can finish is still spent.
        hopeless = epochs_left < training and not self._completed and (len(self.specs) == 1 or not file.epoch_budget)
        return self._promotion.last_call(epochs_left, busy) or (
            self._promotion.last_call(math.inf, busy) if hopeless else None
        )

    def on_pruned(self, trial_id: str) -> None:
        """A paused trial has lost its checkpoint, and would start over."""
        paused = self._promotion.paused
        paused[trial_id] = replace(paused[trial_id], to_go=partial(self._cost, self.specs[trial_id]))

    def least_promising(self, among: Container[str], beyond: int) -> list[Trial]:
        paused = [each for name, each in self._promotion.paused.items() if name in among]
        return [trial.trial for trial in self._promotion.ranked(paused)[beyond:]] if len(paused) > beyond else []

    def on_start(self, trial: Trial, spec: TrialSpec) -> None:
        self.specs[trial.id] = spec
        self._sampler.began(trial, spec)

    def on_report(self, trial: Trial, report: Report, epochs_left: float = math.inf) -> Continue | Stop:
        """For a report that is not recorded yet, and that is not known to be the trial's last."""
        step, self._longest = report.step, max(self._longest, report.step)
        if step == 1:
            self._doomed.pop(trial.id, None)
        if step in self._sweep.rungs(self.specs[trial.id]):
            curve = [*(epoch.metrics for epoch in trial.epochs[: step - 1]), report.metrics]
            passes = self._passes(trial, step, curve, trial.facts | report.facts)
            if passes is None or trial.is_baseline or step <= trial.passed:
                return Continue()
            if self._sweep.pauses:
                paused = self._pause(trial, step)
                if self._to_resume(epochs_left, ()) is not paused:
                    return Stop(step, paused=True)
                del self._promotion.paused[trial.id]
            elif not passes:
                self._doomed.setdefault(trial.id, step)
        if trial.id in self._doomed and not self._may_be_last(trial, step):
            return Stop(self._doomed[trial.id])
        return Continue()

    def _pause(self, trial: Trial, step: int) -> Paused:
        spec = self.specs[trial.id]
        rungs, training = self._sweep.rungs(spec), spec.settings.training
        to_go = partial(self._cost, spec, training.epoch_at(step))
        paused = self._promotion.paused[trial.id] = Paused(trial, list(rungs).index(step), rungs[step], to_go)
        return paused

    def on_end(self, trial: Trial) -> None:
        """Ranks a trial that has ended or paused. With `average_over`, it stands for all the runs of its setting."""
        self._sampler.ended(trial)
        bisect.insort(self.ranked, trial, key=rank_key)
        if trial.status == "completed" and trial.scoring_epoch:
            self._lengths.add(len(trial.epochs))
            self._completed += 1
            self._mean_length += (trial.epochs_run - self._mean_length) / self._completed
            self._observe(trial, None, 0.0, trial.limited_metrics)
        elif trial.status in UNSCORED and trial.ending.get("reason") not in MACHINES_FAULTS:
            self._observe(trial, None, 0.0, {})

    def _passes(self, trial: Trial, step: int, curve: list[dict[str, float]], facts: dict[str, Any]) -> bool | None:
        """Enters it at a rung. None if it has no score yet."""
        sweep, spec = self._sweep, self.specs[trial.id]
        if (metrics := self._objectives.scoring(curve)) is None:
            return None
        earlier = self._objectives.scoring(curve[: step * 2 // 3])
        self._observe(trial, step, math.log(sweep.share_done(spec, facts, step)), metrics, earlier)
        rungs, warming = sweep.rungs(spec), sweep.is_warming(spec, facts, step)
        return self._stopper.goes_on(
            trial.id, list(rungs).index(step), self._objectives.standing(metrics), warming, rungs[step]
        )

    def _observe(
        self, trial: Trial, step: int | None, time: float, metrics: Metrics, earlier: Metrics | None = None
    ) -> None:
        objectives = self._objectives
        if step is None or all(limit.name in metrics for limit in objectives.limits):
            badness = objectives.badness_of(metrics) if metrics else math.inf
            before = objectives.badness_of(earlier) if earlier else badness
            self._sampler.observe(trial, Observation(step, time, badness, objectives.excesses(metrics), before))

    def _may_be_last(self, trial: Trial, step: int) -> bool:
        """A loop of the task's own may be about to save its model. If so, a stop saves nothing and loses that."""
        if self._sweep.runner.follows_training:
            return False
        spec = self.specs[trial.id]
        arguments = spec.defaults["train"] | spec.settings.arguments.get("train", {})
        lengths = [
            value
            for name, value in arguments.items()
            if re.search(r"(^|[._-])(n|num_|max_|train_)?epochs$", name) and "warm" not in name
        ]
        lengths = [length for length in lengths if isinstance(length, int | float)]
        if step in lengths:
            return True
        return (step >= self._longest or step in self._lengths) and not (lengths and step < min(lengths))
