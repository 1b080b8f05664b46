"""Whether a trial ends, and what the record then says of it."""

import math
from typing import Any

from sweeps.controller.giving_up import check_limits, unknown_metric, unknown_step
from sweeps.controller.stages import Stages, Work
from sweeps.messages import Report
from sweeps.scheduling.positions import untrained_reports
from sweeps.scheduling.scheduler import Continue, Scheduler, Stop
from sweeps.spec.sweep import Sweep
from trainables.failures import Failure
from trainables.remedies import OUT_OF_MEMORY


class Endings:
    def __init__(self, sweep: Sweep, scheduler: Scheduler, stages: Stages) -> None:
        self._sweep, self._scheduler, self._stages = sweep, scheduler, stages

    def at_report(self, work: Work, report: Report, training: list[Work]) -> dict[str, Any] | None:
        sweep, name = self._sweep, work.trial.metric.name
        if report.step == 1 and name not in report.metrics:
            raise unknown_metric(sweep, list(report.metrics))
        has_given_all = report.step == 1 if sweep.runner.follows_training else report.last
        if has_given_all and not work.trial.is_refit:
            self.check_limits({*report.metrics, *(each for epoch in work.trial.epochs for each in epoch.metrics)})
        if (step := sweep.file.metric.step) and step not in report.metrics:
            raise unknown_step(sweep, list(report.metrics))
        has_score = report.step > 1 and work.trial.scoring_epoch is not None  # before that, NaN is a missing value
        if not math.isfinite(report.metrics.get(name, 0.0)) and (has_score or report.last):
            return {"status": "diverged", "error": f"{name} was {report.metrics[name]} in epoch {report.epoch:g}"}
        if report.last:
            return {"status": "completed"}
        if work.purpose != "search":
            return None
        if ending := _ending(self._scheduler.on_report(work.trial, report, self._epochs_left(work, training))):
            return ending
        spent = self._stages.budget.spent(report.seconds)
        return (
            {"status": "stopped", "reason": spent} if spent and not (work.trial.is_baseline or report.stale) else None
        )

    def at_checkpoint(self, work: Work, training: list[Work]) -> dict[str, Any] | None:
        return _ending(self._scheduler.on_checkpoint(work.trial, self._epochs_left(work, training)))

    def _epochs_left(self, work: Work, training: list[Work]) -> float:
        return self._stages.epochs_left([other for other in training if other is not work])

    def is_early(self, work: Work) -> bool:
        """Whether a trial's last recorded report cannot be its last of all."""
        if not (epochs := work.trial.epochs):
            return True
        lead = untrained_reports(work.trial.facts, epochs[0])
        return not self._scheduler.lengths.may_be_last(work.spec, len(epochs), epochs[-1], lead)

    def check_limits(self, given: set[str]) -> None:
        if not any(math.isfinite(trial.breach + sum(trial.costs)) for trial in self._scheduler.ranked):
            check_limits(self._sweep, sorted(given))


def _ending(decision: Continue | Stop) -> dict[str, Any] | None:
    if not isinstance(decision, Stop):
        return None
    paused = {"paused": True} if decision.paused else {}
    return {"status": "stopped", "reason": "early_terminate", "rung": decision.rung, **paused}


def after_failure(sweep: Sweep, failure: Failure) -> dict[str, Any]:
    kind = "out_of_memory" if failure.kind == "gpu_crowded" else failure.kind
    remedy = f"\n{OUT_OF_MEMORY}" if kind == "out_of_memory" and sweep.runner.follows_training else ""
    return {
        "status": kind if kind in ("diverged", "out_of_memory") else "failed",
        "error": failure.message + remedy,
        "reason": failure.kind,
        "traceback": failure.traceback and failure.traceback + remedy,
        "origin": failure.origin,
    } | ({"timeout": sweep.file.trial_timeout} if kind == "timeout" else {})
