"""The search's decisions: what to train next, and whether a trial goes on. It runs nothing and writes nothing."""

import bisect
import math
from collections import deque
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sweeps.messages import Report
from sweeps.record.trial import MACHINES_FAULTS, STEERED, UNSCORED, Trial
from sweeps.scheduling.lengths import Lengths
from sweeps.scheduling.positions import (
    Reached,
    Reported,
    all_reached,
    reached_at,
    reached_in_hindsight,
    untrained_reports,
)
from sweeps.scheduling.promotion import Paused, Promotion
from sweeps.scheduling.samplers.base import Observation, Sampler
from sweeps.scheduling.shares import Shares
from sweeps.scheduling.standings import rank_key
from sweeps.scheduling.stopping import EarlyStopper
from sweeps.scheduling.twins import TWINS_WITHIN, distance
from sweeps.spec.objectives import Metrics
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep


@dataclass(frozen=True)
class Start:
    spec: TrialSpec
    picked_by: str | None = None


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

    def __init__(
        self,
        sweep: Sweep,
        sampler: Sampler,
        trials: Iterable[Trial],
        specs: Mapping[str, TrialSpec],
        picked: Iterable[Start],
    ) -> None:
        """`trials` are of earlier launches, and all that it knows is rebuilt from them. The user chose `picked`."""
        self._sweep, self._sampler, self._stopper = sweep, sampler, EarlyStopper(bool(sweep.file.metrics))
        self._objectives = sweep.file.objectives
        self._promotion = Promotion(
            self._stopper, self._sampler.acquisitions if self._sampler.offers.ranks_paused else None
        )
        self.specs: dict[str, TrialSpec] = {}
        self.ranked: list[Trial] = []
        """The trials that have ended or are paused, the best first."""
        self._unfinished: deque[Trial] = deque()
        self._due: dict[str, Reached] = {}
        """For each trial that is to stop or pause at its next chance, the rung that says so, and since when."""
        self._starts_over = self.is_finishing = False
        self._has_contender = False
        """Whether a trial other than the baseline has completed."""
        self.lengths, self.shares = Lengths(sweep), Shares(sweep)
        self._shortest = min(sweep.survey.specs, key=lambda spec: spec.settings.training.epochs)
        trials = list(trials)
        sweep.learnt.update("resumes" for trial in trials if "resumes_by" in trial.facts)
        self._replay(trials, specs)
        known = {each.identity for each in self.specs.values()}
        baseline = {sweep.baseline.identity} if sweep.baseline else set()
        self._baseline = sweep.baseline if baseline - known else None
        picks = {start.spec.identity: start for start in picked}
        self._picked = deque(start for identity, start in picks.items() if identity not in known | baseline)
        extra = baseline | {identity for identity, start in picks.items() if start.picked_by == STEERED}
        certain = known | baseline | set(picks)
        self.planned = max(sweep.run_cap, len(certain - extra)) + len(extra)
        if (possible := sampler.specs or (sweep.survey.specs if sweep.survey.exact else None)) is not None:
            self.planned = min(self.planned, len({each.identity for each in possible} | certain))

    def _replay(self, trials: list[Trial], specs: Mapping[str, TrialSpec]) -> None:
        """In the order in which it happened, on which the model's fits depend."""
        happenings: list[tuple[int, Trial, int | None, int]] = []
        for trial in trials:
            happenings.append((trial.entered_at, trial, None, 0))
            happenings += [
                (trial.arrivals[shown_by - 1], trial, *reached)
                for shown_by, reached in all_reached(self._sweep, specs[trial.id], trial)
                if shown_by != trial.final_step
            ]
            self.lengths.on_report(len(trial.epochs))
            if trial.finished:
                happenings.append((trial.ended_at, trial, 0, 0))
            elif not trial.ending:  # else only the other runs of its setting are left
                (self._unfinished.appendleft if trial.is_baseline else self._unfinished.append)(trial)
        for _, trial, step, rung in sorted(happenings, key=lambda each: (each[0], not each[2])):
            if step is None:
                self.on_start(trial, specs[trial.id])
            elif not step:
                self.on_end(trial)
            else:
                self._passes(trial, rung, [epoch.metrics for epoch in trial.epochs[:step]], trial.facts)
                if trial.paused and trial.ending["rung"] == rung and self._sweep.pauses:
                    self._pause(trial, rung)

    @property
    def backlog(self) -> int:
        return len(self._unfinished) + (0 if self.is_finishing else max(self.planned - len(self.specs), 0))

    @property
    def owes_baseline(self) -> bool:
        """Whether the baseline has yet to finish. It runs whatever the budget."""
        return self._baseline is not None or any(each.is_baseline for each in self._unfinished)

    @property
    def paused(self) -> Collection[str]:
        return self._promotion.paused.keys()

    def suggest(self, epochs_left: float = math.inf, busy: Collection[str] = ()) -> Start | Resume | None:
        """A trial that is `busy` has paused, but its process has not ended yet."""
        if spec := self._baseline:
            self._baseline = None
            return Start(spec)
        if self._unfinished:
            return Resume(self._unfinished.popleft())
        if self.is_finishing:  # a winner should have completed
            chosen = None if self._has_contender or busy else self._promotion.last_call(epochs_left, busy)
            return self._resume(chosen.trial) if chosen else None
        if self._picked and (not self.specs or self.can_afford(self._picked[0].spec, epochs_left)):
            return self._picked.popleft()
        if chosen := self._to_resume(epochs_left, busy):
            return self._resume(chosen.trial)
        if self._picked:
            return None
        if not self.backlog or (self.specs and not self.can_afford(self._shortest, epochs_left)):
            return None
        if spec := self._sampler.propose():
            if twin := self._paused_twin(spec, epochs_left, busy):
                return self._resume(twin)
            return None if self.specs and not self.can_afford(spec, epochs_left) else Start(spec)
        self.planned = len(self.specs)
        return self.suggest(epochs_left, busy)

    def can_afford(self, spec: TrialSpec, epochs_left: float) -> bool:
        return self.lengths.to_finish(spec) <= epochs_left

    @property
    def taken(self) -> dict[str, str]:
        """The identity of each trial that has begun or is waiting to, with its id or a word for it."""
        waiting = filter(None, [self._baseline, *(start.spec for start in self._picked)])
        begun = {spec.identity: name for name, spec in self.specs.items()}
        return {spec.identity: "a waiting trial" for spec in waiting} | begun

    def add(self, spec: TrialSpec) -> None:
        """One more trial, which the user has asked for."""
        self._picked.append(Start(spec, STEERED))
        self.planned += 1

    def forget(self, trial: Trial) -> None:
        """The user is about to stop it, so it must not go on."""
        self._promotion.paused.pop(trial.id, None)
        if trial in self.ranked:
            self.ranked.remove(trial)
        elif trial in self._unfinished:
            self._unfinished.remove(trial)

    def take_unfinished(self) -> list[Trial]:
        """Gives up those of earlier launches that were waiting to go on, and that have a score to end with."""
        taken = [trial for trial in self._unfinished if trial.score is not None]
        self._unfinished = deque(trial for trial in self._unfinished if trial.score is None)
        return taken

    def _resume(self, trial: Trial) -> Resume:
        del self._promotion.paused[trial.id]
        self.ranked.remove(trial)
        self._sampler.began(trial, self.specs[trial.id])
        return Resume(trial)

    def _paused_twin(self, spec: TrialSpec, epochs_left: float, busy: Container[str]) -> Trial | None:
        """Starting the model's choice would only repeat its twin's epochs. With no budget, it is started anyway."""
        if epochs_left == math.inf or not self._sampler.is_informed:
            return None
        waiting = (paused.trial for paused in self._promotion.paused.values() if paused.fits(epochs_left, busy))
        apart = {trial: distance(self._sweep.space, spec.point, self.specs[trial.id].point) for trial in waiting}
        twins = [trial for trial in apart if apart[trial] < TWINS_WITHIN]
        return min(twins, key=lambda trial: (apart[trial], trial.id), default=None)

    def _to_resume(self, epochs_left: float, busy: Container[str]) -> Paused | None:
        can_start, file = self.planned > len(self.specs), self._sweep.file
        training = self.lengths.to_finish(self._shortest)
        nothing_else_to_buy = not can_start and self._sampler.offers.ranks_paused and file.epoch_budget
        if not nothing_else_to_buy and epochs_left >= training:
            return self._promotion.choose(epochs_left, can_start, busy)
        # A budget in which no trial can finish is still spent.
        none_can_finish = epochs_left < training and not self._has_contender
        hopeless = none_can_finish and (len(self.specs) == 1 or not file.epoch_budget)
        return self._promotion.last_call(epochs_left, busy) or (
            self._promotion.last_call(math.inf, busy) if hopeless else None
        )

    def on_pruned(self, trial_id: str) -> None:
        """A paused trial has lost its checkpoint, and would start over."""
        paused = self._promotion.paused
        paused[trial_id] = replace(paused[trial_id], to_go=partial(self.lengths.to_finish, self.specs[trial_id]))

    def expect_starting_over(self) -> None:
        """A trial could not go on from its checkpoint, so the budget is planned as if none could."""
        self._starts_over = True
        for trial_id in self._promotion.paused:
            self.on_pruned(trial_id)

    def places_at_rungs(self) -> dict[str, dict[str, Any]]:
        """Of the trials that a rung has stopped."""
        rungs = ((each, list(self._sweep.rungs(self.specs[each.id]))) for each in self.ranked if "rung" in each.ending)
        return self._stopper.accounts(
            {trial.id: own.index(trial.ending["rung"]) for trial, own in rungs if trial.ending["rung"] in own}
        )

    def least_promising(self, among: Container[str], beyond: int) -> list[Trial]:
        paused = [each for name, each in self._promotion.paused.items() if name in among]
        return [trial.trial for trial in self._promotion.ranked(paused)[beyond:]] if len(paused) > beyond else []

    def on_start(self, trial: Trial, spec: TrialSpec) -> None:
        self.specs[trial.id] = spec
        self._sampler.began(trial, spec)

    def on_report(self, trial: Trial, report: Report, epochs_left: float = math.inf) -> Continue | Stop:
        """For a report that is not recorded yet, and that is not known to be the trial's last."""
        step, sweep, spec = report.step, self._sweep, self.specs[trial.id]
        self.lengths.on_report(step)
        if step == 1:
            self._due.pop(trial.id, None)
        facts = trial.facts | report.facts
        lead = untrained_reports(facts, trial.epochs[0] if step > 1 else report)
        for number, rung in reached_at(sweep, spec, trial, step, report, lead):
            curve = [*(epoch.metrics for epoch in trial.epochs[: step - 1]), trial.smoothed(report.metrics, step)]
            passes = self._passes(trial, rung, curve[:number], facts)
            if passes is None or trial.is_baseline or rung <= trial.passed:
                continue
            if sweep.pauses:
                self._due[trial.id] = Reached(self._due[trial.id].report if trial.id in self._due else step, rung)
            elif not passes:
                self._due.setdefault(trial.id, Reached(step, rung))
        if (due := self._due.get(trial.id)) is None or report.stale:
            return Continue()
        # A script saves after its report, or only now and then. It pauses at that save, unless none comes.
        awaits_save = sweep.runner.is_overheard and sweep.pauses and sweep.resumes and not self._starts_over
        if awaits_save and step < max(2 * due.report, due.report + 2):
            return Continue()
        return self._decide(trial, step, report, lead, epochs_left)

    def on_checkpoint(self, trial: Trial, epochs_left: float) -> Continue | Stop:
        """For a script that has saved, and could go on from there."""
        if trial.id not in self._due or not self._sweep.pauses:
            return Continue()
        lead = untrained_reports(trial.facts, trial.epochs[0])
        return self._decide(trial, len(trial.epochs), trial.epochs[-1], lead, epochs_left)

    def _decide(self, trial: Trial, step: int, report: Reported, lead: int, epochs_left: float) -> Continue | Stop:
        if self.lengths.may_be_last(self.specs[trial.id], step, report, lead):
            return Continue()
        if not self._sweep.pauses:
            return Stop(self._due[trial.id].rung)
        paused = self._pause(trial, rung := self._due.pop(trial.id).rung)
        if self._to_resume(epochs_left, ()) is not paused:
            return Stop(rung, paused=True)
        del self._promotion.paused[trial.id]
        return Continue()

    def _pause(self, trial: Trial, step: int) -> Paused:
        spec = self.specs[trial.id]
        rungs, training = self._sweep.rungs(spec), spec.settings.training
        to_go = partial(self.lengths.to_finish, spec, 0 if self._starts_over else training.epoch_at(step))
        paused = self._promotion.paused[trial.id] = Paused(trial, list(rungs).index(step), rungs[step], to_go)
        return paused

    def on_end(self, trial: Trial) -> None:
        """Ranks a trial that has ended or paused. With `average_over`, it stands for all the runs of its setting."""
        for report, rung in reached_in_hindsight(self._sweep, self.specs[trial.id], trial):
            self._passes(trial, rung, [epoch.metrics for epoch in trial.epochs[:report]], trial.facts)
        self._sampler.ended(trial)
        bisect.insort(self.ranked, trial, key=rank_key)
        if trial.status == "completed" and trial.scoring_epoch:
            self.lengths.on_completed(trial)
            self.shares.on_completed(trial, self.specs[trial.id])
            self._has_contender |= not trial.is_baseline
            self._observe(trial, None, 0.0, trial.compared_metrics)
        elif trial.status in UNSCORED and trial.ending.get("reason") not in MACHINES_FAULTS:
            self._observe(trial, None, 0.0, {})

    def _passes(self, trial: Trial, step: int, curve: list[dict[str, float]], facts: dict[str, Any]) -> bool | None:
        """Enters it at a rung. None if it cannot be judged there."""
        sweep, spec = self._sweep, self.specs[trial.id]
        if (metrics := self._objectives.at_rung(curve)) is None:
            return None
        rungs, warming = sweep.rungs(spec), sweep.is_warming(spec, facts, len(curve))
        by_model, has_paused_here = (
            sweep.pauses and sweep.offers.ranks_paused,
            trial.paused and trial.ending["rung"] == step,
        )
        if (
            by_model
            and warming
            and step == min(rungs) < max(rungs)
            and self._stopper.has_warm(0)
            and not has_paused_here
        ):
            return None  # beside trials that are past their warm-up, the model would learn that warming up is bad
        earlier = self._objectives.at_rung(curve[: len(curve) * 2 // 3])
        self._observe(trial, step, math.log(sweep.share_done(spec, step)), metrics, earlier)
        if trial.is_baseline and by_model:
            return True  # it goes on anyway, and would take the turn of a trial that the model chose
        return self._stopper.goes_on(
            trial.id, list(rungs).index(step), self._objectives.standing(metrics), warming, rungs[step]
        )

    def _observe(
        self, trial: Trial, step: int | None, time: float, metrics: Metrics, earlier: Metrics | None = None
    ) -> None:
        objectives = self._objectives
        if step is None or all(name in metrics for name in objectives.further_names):
            costs, before = objectives.costs(metrics), objectives.costs(earlier or metrics)[0]
            self._sampler.observe(trial, Observation(step, time, costs, objectives.excesses(metrics), before))
