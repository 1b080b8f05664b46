"""The search's decisions: what to train next, and whether a trial goes on. It runs nothing and writes nothing."""

import bisect
import math
import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sweeps.messages import Report
from sweeps.record.state import Trial
from sweeps.scheduling.samplers import GridSampler, make_sampler
from sweeps.scheduling.standings import rank_key
from sweeps.scheduling.stopping import EarlyStopper, value_so_far
from sweeps.spec.sweep import Sweep
from sweeps.spec.trial_spec import TrialSpec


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


class Scheduler:
    def __init__(self, sweep: Sweep, trials: Iterable[Trial], specs: Mapping[str, TrialSpec]) -> None:
        """`trials` are those of earlier launches, from which all that it knows is rebuilt."""
        self._sweep, self._sampler, self._stopper = sweep, make_sampler(sweep), EarlyStopper()
        self.specs: dict[str, TrialSpec] = {}
        self.ranked: list[Trial] = []
        """The trials that have ended, the best first."""
        self._unfinished: deque[Trial] = deque()
        self._doomed: dict[str, int] = {}
        self._longest, self._lengths = 0, set[int]()
        for trial in trials:
            self.on_start(trial, specs[trial.id])
            for step in sweep.rungs(specs[trial.id]):
                if step <= len(trial.epochs):
                    self._passes(trial, step, [each.metrics for each in trial.epochs[:step]], trial.facts)
            self._longest = max(self._longest, len(trial.epochs))
            if trial.finished:
                self.on_end(trial)
            else:
                self._unfinished.append(trial)
        self.planned = max(sweep.run_cap, len(self.specs))
        if isinstance(self._sampler, GridSampler):
            self.planned = min(
                self.planned, len({each.identity for each in (*self._sampler.specs, *self.specs.values())})
            )
        elif sweep.survey.exact:
            self.planned = min(self.planned, len(sweep.survey.specs))

    @property
    def backlog(self) -> int:
        return len(self._unfinished) + max(self.planned - len(self.specs), 0)

    def suggest(self) -> Start | Resume | None:
        if self._unfinished:
            return Resume(self._unfinished.popleft())
        if self.backlog and (spec := self._sampler.propose()):
            return Start(spec)
        self.planned = len(self.specs)
        return None

    def on_start(self, trial: Trial, spec: TrialSpec) -> None:
        self.specs[trial.id] = spec
        self._sampler.began(trial, spec)

    def on_report(self, trial: Trial, report: Report) -> Continue | Stop:
        """For a report that is not recorded yet, and that is not known to be the trial's last."""
        step, self._longest = report.step, max(self._longest, report.step)
        if step == 1:
            self._doomed.pop(trial.id, None)
        if step in self._sweep.rungs(self.specs[trial.id]):
            curve = [*(each.metrics for each in trial.epochs[: step - 1]), report.metrics]
            if not self._passes(trial, step, curve, trial.facts | report.facts):
                self._doomed.setdefault(trial.id, step)
        if trial.id in self._doomed and not self._may_be_last(trial, step):
            return Stop(self._doomed[trial.id])
        return Continue()

    def on_end(self, trial: Trial) -> None:
        self._sampler.ended(trial)
        bisect.insort(self.ranked, trial, key=rank_key)
        if trial.status == "completed":
            self._lengths.add(len(trial.epochs))

    def _passes(self, trial: Trial, step: int, curve: list[dict[str, float]], facts: dict) -> bool:
        rungs, badness = self._sweep.rungs(self.specs[trial.id]), value_so_far(self._sweep.file.metric, curve)
        warming = self._sweep.is_warming(self.specs[trial.id], facts, step)
        return math.isnan(badness) or self._stopper.goes_on(
            trial.id, list(rungs).index(step), badness, warming, rungs[step]
        )

    def _may_be_last(self, trial: Trial, step: int) -> bool:
        """A loop of the task's own may be about to save its model. If so, a stop saves nothing and loses that."""
        if not self._sweep.has_own_loop:
            return False
        spec = self.specs[trial.id]
        arguments = spec.defaults["train"] | spec.settings.arguments.get("train", {})
        lengths = [
            value
            for name, value in arguments.items()
            if re.search(r"(^|[._-])(n|num_|max_|train_)?epochs$", name) and "warm" not in name
        ]
        lengths = [each for each in lengths if isinstance(each, int | float)]
        if step in lengths:
            return True
        return (step >= self._longest or step in self._lengths) and not (lengths and step < min(lengths))
