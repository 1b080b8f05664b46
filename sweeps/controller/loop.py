"""The controller: it starts jobs, records what they report, and answers whether they go on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sweeps.backends import Backend
from sweeps.controller.files import FileLedger
from sweeps.controller.giving_up import FirstTrials, check_limits, unknown_metric, unusable_gpu
from sweeps.controller.listener import Listener
from sweeps.controller.recovery import Recovery
from sweeps.controller.retention import Retention
from sweeps.controller.stages import Stages, Work
from sweeps.errors import InputError, StorageError
from sweeps.messages import Completed, Ended, Failed, Files, Job, Message, Notice, Report, Tested
from sweeps.record.folder import Recorder
from sweeps.record.inputs import Inputs
from sweeps.record.keeper import CheckpointKeeper, scoring_checkpoint
from sweeps.record.trial import Trial, encode_metrics
from sweeps.scheduling.average_over import averaged
from sweeps.scheduling.scheduler import Scheduler, Stop
from sweeps.spec.sweep import Sweep
from trainables.failures import Failure

SILENCE_SECONDS = 300
_TICK_SECONDS = 0.1
_FOR_THE_WINNER = {"retrain": "Retraining", "export": "Making best.pt from", "test": "Testing"}


@dataclass
class _Running:
    work: Work
    settled: bool = False
    """Its outcome is known, and only its end is awaited."""
    failure: Failure | None = None
    neighbours: int = 0


class Controller:
    def __init__(
        self,
        sweep: Sweep,
        recorder: Recorder,
        scheduler: Scheduler,
        keeper: CheckpointKeeper,
        inputs: Inputs,
        listeners: Sequence[Listener],
        wandb_variables: Callable[[str], dict[str, str]],
    ) -> None:
        """`wandb_variables` gives those that make a script's own run the trial's."""
        self._wandb_variables = wandb_variables
        self.sweep, self.scheduler, self._recorder, self._keeper = sweep, scheduler, recorder, keeper
        self._listeners, self._said = listeners, set[str]()
        self.stages = Stages(sweep, recorder, scheduler, keeper, self._say)
        self.retention = Retention(sweep.file, recorder.record, scheduler, keeper)
        self._recovery = Recovery(sweep.file.retries, recorder.folder.patience, self._say)
        self._files, self._first = FileLedger(recorder, inputs, self._say), FirstTrials(scheduler.ranked)
        self._running: dict[str, _Running] = {}
        self._longest_epoch = max(
            (epoch.seconds for trial in recorder.record.members.values() for epoch in trial.epochs), default=0
        )

    @property
    def training(self) -> list[Work]:
        return [each.work for each in self._running.values() if not each.settled]

    def run(self, backend: Backend, interrupted: Callable[[], bool]) -> None:
        while self._start_jobs(backend):
            delivery = backend.receive(_TICK_SECONDS, self.stages.backlog + len(self._recovery.waiting))
            if interrupted():  # what fails now may have got the same signal, so it is left to be resumed
                return
            if delivery:
                running = self._running[delivery.trial_id]
                for message in delivery.messages:
                    self._on_message(running, message)
                if not interrupted():
                    self._start_jobs(backend)  # before the answer, so that the freed worker stays warm for the next
                backend.answer(not running.settled, running.work.trial.status)
            self._recorder.clock()
            for listener in self._listeners:
                listener.on_tick()

    def _say(self, text: str) -> None:
        for listener in self._listeners:
            listener.on_notice(text)

    def _start_jobs(self, backend: Backend) -> bool:
        """False when the launch is done."""
        recovery = self._recovery
        while recovery.room(backend.slots, list(self._running)) > 0:
            if not recovery.waiting and self._running and self._first.failing(each.trial for each in self.training):
                break  # wait and see whether they all fail alike
            work = (
                recovery.waiting.popleft()
                if recovery.waiting
                else self.stages.next([each.work for each in self._running.values()])
            )
            if work is None:
                return bool(self._running)
            self._running[work.trial.id] = _Running(work)
            for each in self._running.values():
                each.neighbours = max(each.neighbours, len(self._running) - 1)
            if work.purpose not in _FOR_THE_WINNER:
                self._recorder.write("start", trial=work.trial.id, runner=self.sweep.runner.name)
                for listener in self._listeners:
                    listener.on_trial_start(work)
            if work.purpose == "search":
                self._first.began(work.trial)
            backend.start(self._job(work), work.spec.point)
        return True

    def _job(self, work: Work) -> Job:
        trial, purpose = work.trial, work.purpose
        scoring = trial.scoring_epoch if purpose in _FOR_THE_WINNER else None
        checkpoint = (
            None if purpose == "retrain" else scoring_checkpoint(trial) if scoring else self._keeper.resume_point(trial)
        )
        shares = work.spec.settings.training.share_data and trial.id not in self._recovery.unshared
        return Job(
            trial.id,
            purpose,
            work.spec.settings.to_json(),
            self.sweep.file.metric.name,
            *self._recovery.resources(work),
            runner=self.sweep.runner.name,
            checkpoint=checkpoint,
            maximize=self.sweep.file.objectives.maximize,
            rungs=[step for step in self.sweep.rungs(work.spec) if step > trial.passed] if purpose == "search" else [],
            last_step=scoring.number if scoring else None,
            timeout=self.sweep.file.trial_timeout,
            silence=max(SILENCE_SECONDS, 3 * self._longest_epoch),
            shared_bytes=self.sweep.file.resources.shared_data_mb * 1e6 if shares and purpose != "test" else 0,
            wandb=self._wandb_variables(trial.id) if "wandb" in self.sweep.file.loggers and purpose == "search" else {},
        )

    def _on_message(self, running: _Running, message: Message) -> None:
        work, trial = running.work, running.work.trial
        match message:
            case Notice(text) if text not in self._said or "loss scale" in text:
                self._said.add(text)
                self._say(text)
            case Files():
                self._files.enter(trial, message)
            case Ended():
                del self._running[trial.id]
                if running.failure or not running.settled:
                    self._on_failure(running, running.failure or Failure("lost", "a worker ended without a result"))
            case _ if running.settled:
                pass
            case Failed(failure):
                running.settled, running.failure = True, failure
            case Report() if work.purpose == "retrain":
                running.settled = message.last
                if message.last:
                    self._on_retrained(trial, message)
            case Report():
                self._on_report(running, message)
            case Tested(exported=str(checksum)) if trial.scoring_epoch:
                running.settled = True
                self._recorder.write("exported", trial=trial.id, step=trial.scoring_epoch.number, checksum=checksum)
            case Tested(metrics):
                running.settled = True
                self._recorder.write("test", trial=trial.id, metrics=encode_metrics(metrics))
            case Completed(metrics):
                self._check_limits({*metrics, *(name for epoch in trial.epochs for name in epoch.metrics)})
                self._recorder.write(
                    "end", trial=trial.id, end={"status": "completed", "metrics": encode_metrics(metrics)}
                )
                self._on_end(running)

    def _on_report(self, running: _Running, report: Report) -> None:
        work, trial = running.work, running.work.trial
        if trial.counts:
            self.stages.budget.spend(1 / report.per_epoch, report.seconds)
        ending = self._ending(work, report)
        self._recorder.write(
            "epoch",
            trial=trial.id,
            step=report.step,
            epoch=report.epoch,
            lr=report.lr if report.lr is None or math.isfinite(report.lr) else None,
            metrics=encode_metrics(report.metrics),
            seconds=report.seconds,
            workers=[asdict(worker) for worker in report.workers],
            processes=report.processes,
            checkpoint=report.checkpoint and report.checkpoint.to_json(),
            facts=report.facts,
            **({"end": ending} if ending else {}),  # in the same event, so that no crash falls between the two
        )
        self._longest_epoch = max(self._longest_epoch, report.seconds)
        if report.checkpoint:
            self._keeper.add(trial.id, report.checkpoint)
        for listener in self._listeners:
            listener.on_report(work, report)
        if ending:
            self._on_end(running)
        else:
            self._keeper.prune(trial, keep_weights=work.purpose == "search")

    def _ending(self, work: Work, report: Report) -> dict[str, Any] | None:
        name = self.sweep.file.metric.name
        if report.step == 1 and name not in report.metrics:
            raise unknown_metric(self.sweep, list(report.metrics))
        if report.step == 1 if self.sweep.runner.follows_training else report.last:  # by now it has given every metric
            self._check_limits({*report.metrics, *(each for epoch in work.trial.epochs for each in epoch.metrics)})
        if not math.isfinite(report.metrics.get(name, 0.0)):
            return {"status": "diverged", "error": f"{name} was {report.metrics[name]} in epoch {report.epoch:g}"}
        if report.last:
            return {"status": "completed"}
        if work.purpose != "search":
            return None
        budget, others = self.stages.budget, [each for each in self.training if each is not work]
        if isinstance(decision := self.scheduler.on_report(work.trial, report, self.stages.epochs_left(others)), Stop):
            paused = {"paused": True} if decision.paused else {}
            return {"status": "stopped", "reason": "early_terminate", "rung": decision.rung, **paused}
        spent = budget.spent(report.seconds)
        return {"status": "stopped", "reason": spent} if spent and not work.trial.is_baseline else None

    def _check_limits(self, given: set[str]) -> None:
        if not any(trial.score is not None and math.isfinite(trial.breach) for trial in self.scheduler.ranked[:1]):
            check_limits(self.sweep, sorted(given))

    def _on_retrained(self, trial: Trial, report: Report) -> None:
        assert report.checkpoint
        self._recorder.write("retrained", trial=trial.id, step=report.step, checkpoint=report.checkpoint.to_json())
        self._keeper.add(trial.id, report.checkpoint)
        if (again := report.metrics.get(name := trial.metric.name)) != trial.score:
            self._say(f"Retrained, {trial.id} has {name} {again}, not {trial.score}. best.pt is the retrained model.")

    def _on_failure(self, running: _Running, failure: Failure) -> None:
        work, trial = running.work, running.work.trial
        if failure.kind == "storage":
            raise StorageError(failure.message)
        if failure.kind == "import":
            raise InputError(failure.message)
        if failure.kind == "no_gpu":
            raise unusable_gpu(self.sweep, failure.message)
        if failure.kind == "own_examples" and work.purpose not in _FOR_THE_WINNER:
            self._keeper.discard(trial)
        if self._recovery.tries_again(work, failure, running.neighbours):
            return
        if doing := _FOR_THE_WINNER.get(work.purpose):
            self._say(f"{doing} {trial.id} failed: {failure.traceback or failure.message}")
            return
        ending: dict[str, Any] = {"status": failure.kind if failure.kind in ("diverged", "out_of_memory") else "failed"}
        ending |= {
            "error": failure.message,
            "reason": failure.kind,
            "traceback": failure.traceback,
            "origin": failure.origin,
        }
        ending |= {"timeout": self.sweep.file.trial_timeout} if failure.kind == "timeout" else {}
        self._recorder.write("end", trial=trial.id, end=ending)
        self._on_end(running)

    def _on_end(self, running: _Running) -> None:
        work, record = running.work, self._recorder.record
        running.settled, first = True, work.first or work.trial
        if work.trial.score is not None:
            self._recovery.on_success()
        if work.first:
            self._keeper.prune(work.trial, keep_weights=False)
        else:
            self.stages.queue_other_runs(first)
        if not (trial := averaged(first, record, self.sweep.file)).finished:
            self._keeper.prune(first, keep_weights=first.confirms is None)
            return
        if first.confirms is None:
            self.scheduler.on_end(trial)
        self.retention.on_end(trial, set(self._running))
        for listener in self._listeners:
            listener.on_trial_end(replace(work, trial=trial, purpose="confirm" if first.confirms else "search"))
        self._first.check(each.trial for each in self.training)
