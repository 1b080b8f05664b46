"""The controller: it starts jobs, records what they report, and answers whether they go on."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sweeps.backends import Backend
from sweeps.controller.canary import Canary
from sweeps.controller.endings import Endings, after_failure
from sweeps.controller.files import FileLedger
from sweeps.controller.giving_up import FirstTrials, end_launch_if_fatal
from sweeps.controller.jobs import FOR_THE_WINNER, JobMaker
from sweeps.controller.listener import Listener
from sweeps.controller.recovery import Recovery
from sweeps.controller.resumes import REHEARSALS, Jobs, Resumes, resumes
from sweeps.controller.retention import Retention
from sweeps.controller.stages import Stages, Work
from sweeps.controller.winner import recorded_test
from sweeps.messages import (
    Completed,
    Ended,
    Failed,
    Files,
    Heartbeat,
    Job,
    Message,
    Notice,
    Rehearsed,
    Remark,
    Report,
    Saved,
    Tested,
    Worked,
)
from sweeps.record.folder import Recorder
from sweeps.record.inputs import Inputs
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.trial import STEERED, Trial, encode_metrics
from sweeps.scheduling.average_over import averaged
from sweeps.scheduling.scheduler import Scheduler
from sweeps.spec.sweep import Sweep
from sweeps.wording import counted
from trainables.failures import Failure

_TICK_SECONDS = 0.1


@dataclass
class _Running:
    work: Work
    jobs: Jobs
    job: Job
    settled: bool = False
    """Its outcome is known, and only its end is awaited."""
    failure: Failure | None = None
    neighbours: int = 0
    is_mixed_up: bool = False
    """Whether another trial's ranks may have joined its process group."""
    has_reported: bool = False
    in_batch: bool = False
    """Whether another report has arrived with the present one."""
    is_stopped: bool = False
    """By the user."""
    rehearsed: Rehearsed | None = None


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
        self.sweep, self.scheduler, self._recorder, self._keeper = sweep, scheduler, recorder, keeper
        self._listeners, self._said = listeners, set[str]()
        self.stages = Stages(sweep, recorder, scheduler, keeper, self._say)
        self.retention = Retention(sweep.file, recorder.record, scheduler, keeper)
        self._recovery = Recovery(sweep.file.retries, recorder.folder.patience, self._say)
        self._files = FileLedger(recorder, inputs, self._say)
        self._first = FirstTrials(scheduler.ranked, lambda trial: averaged(trial, recorder.record, sweep.file))
        self._resumes = Resumes(sweep, recorder.record, keeper, scheduler, self._say)
        self._endings = Endings(sweep, scheduler, self.stages)
        parts = scheduler, keeper, self._recovery, self._files
        self._job_maker = JobMaker(sweep, recorder.record, *parts, wandb_variables)
        self.canary = Canary(recorder, keeper, self._say)
        self._running: dict[str, _Running] = {}

    @property
    def training(self) -> list[Work]:
        return [each.work for each in self._running.values() if not each.settled]

    @property
    def _job_ids(self) -> list[str]:
        return [*self._running, *([self.canary.job.trial_id] if self.canary.job else [])]

    def run(self, backend: Backend, interrupted: Callable[[], bool], steer: Callable[[], None]) -> None:
        """`steer` is called whenever the user's requests can be acted on."""
        while self._start_jobs(backend):
            delivery = backend.receive(_TICK_SECONDS, self.stages.backlog + len(self._recovery.waiting))
            if interrupted():  # what fails now may have got the same signal, so it is left to be resumed
                return
            if delivery and delivery.trial_id not in self._running:
                self._on_canary(delivery.messages, backend)
            elif delivery:
                running = self._running[delivery.trial_id]
                for message, following in itertools.zip_longest(delivery.messages, delivery.messages[1:]):
                    running.in_batch = isinstance(following, Report)
                    if isinstance(message, Ended) and running.job.purpose in REHEARSALS and not running.is_stopped:
                        self._after_rehearsal(running, backend)
                    else:
                        self._on_message(running, message)
                if not interrupted():
                    self._start_jobs(backend)  # before the answer, so that the freed worker stays warm for the next
                backend.answer(not running.settled)
            self._recorder.clock()
            steer()
            for listener in self._listeners:
                listener.on_tick()

    def _on_canary(self, messages: list[Message], backend: Backend) -> None:
        for message in messages:
            self.canary.on_message(message)
        if Ended() in messages:
            self.canary.on_end()
            self._start_jobs(backend)
        backend.answer(not self.canary.has_answer)

    def stop(self, trial: Trial, record_it: Callable[[], None]) -> None:
        """Ends a trial of the search for good, whether it is training, paused or waiting."""
        self.scheduler.forget(trial)
        self.stages.withdraw(trial)
        self._recovery.withdraw(trial.id)
        self._keeper.paused.discard(trial.id)
        record_it()
        work = Work(trial, self.scheduler.specs[trial.id], "search")
        if running := self._running.get(trial.id):
            running.settled, running.failure, running.is_stopped = True, None, True
        self._on_end(work)

    def stop_other_runs(self, first: Trial, runs: list[Trial], record_it: Callable[[], None]) -> None:
        """For a setting under `average_over` whose first run has completed. `record_it` ends one of these runs."""
        record_it()
        for run in runs:
            self.stages.withdraw(run)
            self._recovery.withdraw(run.id)
            if not run.finished:
                self._recorder.write("end", trial=run.id, end={"status": "stopped", "reason": STEERED})
            if running := self._running.get(run.id):
                running.settled, running.failure, running.is_stopped = True, None, True
        self._on_end(Work(runs[0], self.scheduler.specs[first.id], "average", first))

    def _say(self, text: str) -> None:
        for listener in self._listeners:
            listener.on_notice(text)

    def _start_jobs(self, backend: Backend) -> bool:
        """False when the launch is done."""
        recovery = self._recovery
        while recovery.room(backend.slots, self._job_ids) > 0:
            if trial := self.canary.next_trial:
                again = Work(trial, self.scheduler.specs[trial.id], "search")
                backend.start(self.canary.start(self._job_maker.job(again, self._job_ids)), again.spec.point)
                continue
            if not recovery.waiting and self._running and self._first.failing(each.trial for each in self.training):
                break  # wait and see whether they all fail alike
            work = (
                recovery.waiting.popleft()
                if recovery.waiting
                else self.stages.next([each.work for each in self._running.values()], self.canary.is_busy)
            )
            if work is None:
                return bool(self._job_ids)
            jobs = self._resumes.jobs(work.trial, self._job_maker.job(work, self._job_ids))
            running = self._running[work.trial.id] = _Running(work, jobs, next(jobs))
            for each in self._running.values():
                each.neighbours = max(each.neighbours, len(self._job_ids) - 1)
            if work.purpose not in FOR_THE_WINNER:
                about = {"runner": self.sweep.runner.name, "planned": self.scheduler.planned}
                self._recorder.write("start", trial=work.trial.id, **about)
                for listener in self._listeners:
                    listener.on_trial_start(work)
            if work.purpose == "search":
                self._first.began(work.trial)
            backend.start(running.job, work.spec.point)
        return True

    def _after_rehearsal(self, running: _Running, backend: Backend) -> None:
        """The next job takes over the slot. Whatever made a rehearsal fail, the trial's own job meets it too."""
        running.job, running.rehearsed = running.jobs.send(running.rehearsed), None
        backend.start(running.job, running.work.spec.point)

    def make_room(self) -> None:
        if count := self.retention.make_room():
            self._say(
                f"The disk is full, so {counted(count, 'paused trial')} lost their checkpoints, and fewer keep one "
                "from now on. A trial without one starts over if it goes on."
            )

    def _on_message(self, running: _Running, message: Message) -> None:
        work, trial = running.work, running.work.trial
        match message:
            case Notice(text, disk_full, topic):
                if (topic or text) not in self._said:
                    self._said.add(topic or text)
                    self._say(text)
                if disk_full:
                    self.make_room()
            case Heartbeat():
                pass
            case Files():
                self._files.enter(trial, message)
            case Remark(facts):
                self._recorder.write("facts", trial=trial.id, facts=facts)
            case Worked(worker):
                self._recorder.write("worked", trial=trial.id, workers=[asdict(worker)])
            case Ended():
                del self._running[trial.id]
                self.canary.check_leftovers(trial)
                if trial.finished:
                    self.retention.on_exit(trial)
                if running.failure or not running.settled:
                    self._on_failure(running, running.failure or Failure("lost", "a worker ended without a result"))
            case Rehearsed():
                running.rehearsed = message
            case _ if running.settled or running.job.purpose in REHEARSALS:
                pass
            case Report() | Completed() if running.is_mixed_up:
                running.settled, running.failure = True, Failure("port_taken", "another trial used the same port")
            case Failed(failure):
                running.settled, running.failure = True, failure
            case Report() if work.purpose == "retrain":
                running.settled = message.last
                if message.last:
                    self._on_retrained(trial, message)
            case Saved():
                self._on_saved(trial, message)
                may_pause = work.purpose == "search" and self._resumes.would_go_on(trial, running.job)
                if may_pause and (ending := self._endings.at_checkpoint(work, self.training)):
                    self._recorder.write("end", trial=trial.id, end=ending)
                    self._on_end(work)
            case Report():
                self._on_report(running, message)
            case Tested(exported=str(checksum)) if trial.scoring_epoch:
                running.settled = True
                self._recorder.write("exported", trial=trial.id, step=trial.scoring_epoch.number, checksum=checksum)
            case Tested():
                running.settled = True
                self._recorder.write("test", trial=trial.id, **recorded_test(trial, message))
            case Completed() if trial.scoring_epoch is None:
                error = f"{trial.metric.name} was never finite"
                running.settled, running.failure = True, Failure("diverged", error)
            case Completed() if resumes(running.job) and not running.has_reported and self._endings.is_early(work):
                running.settled, running.failure = True, Failure("not_resumed", "it ended without training on")
            case Completed(metrics):
                self._endings.check_limits({*metrics, *(name for epoch in trial.epochs for name in epoch.metrics)})
                self._recorder.write(
                    "end", trial=trial.id, end={"status": "completed", "metrics": encode_metrics(metrics)}
                )
                self._on_end(work)

    def _on_report(self, running: _Running, report: Report) -> None:
        work, trial = running.work, running.work.trial
        running.has_reported = True
        if trial.counts:
            self.stages.budget.spend(1 / report.per_epoch, report.seconds)
        self.sweep.learnt.update(["resumes"] * ("resumes_by" in report.facts))
        if not self.sweep.runner.follows_training:
            report = replace(report, share=self.scheduler.shares.share(trial, work.spec, report))
        ending = self._endings.at_report(work, report, self.training)
        self._recorder.write(
            "epoch",
            running.in_batch and not ending,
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
            **{name: value for name, value in (("place", report.place), ("counters", report.counters)) if value},
            **({} if report.share is None else {"share": report.share}),
            **({"end": ending} if ending else {}),  # in the same event, so that no crash falls between the two
        )
        self._job_maker.on_report(report)
        if report.saved:
            self._on_saved(trial, report.saved)
        if report.checkpoint:
            self._keeper.add(trial.id, report.checkpoint)
        for listener in self._listeners:
            listener.on_report(work, report)
        if ending:
            self._on_end(work)
        elif not running.in_batch:
            self._keeper.prune(trial, keep_weights=work.purpose in ("search", "refit"))

    def _on_saved(self, trial: Trial, saved: Saved) -> None:
        about: dict[str, Any] = {"facts": {"checkpoint_bytes": saved.size}, "candidates": saved.candidates}
        self._recorder.write("saved", trial=trial.id, checkpoint=saved.checkpoint.to_json(), **about)
        self._keeper.add(trial.id, saved.checkpoint)
        if not trial.finished:
            self._keeper.prune(trial, keep_weights=False)

    def _on_retrained(self, trial: Trial, report: Report) -> None:
        assert report.checkpoint
        self._recorder.write("retrained", trial=trial.id, step=report.step, checkpoint=report.checkpoint.to_json())
        self._keeper.add(trial.id, report.checkpoint)
        if (again := report.metrics.get(name := trial.metric.name)) != trial.epochs[report.step - 1].given[name]:
            self._say(f"Retrained, {trial.id} has {name} {again}, not {trial.score}. best.pt is the retrained model.")

    def _on_failure(self, running: _Running, failure: Failure) -> None:
        work, trial = running.work, running.work.trial
        if failure.kind in ("own_examples", "collided", "shared_file") and work.purpose not in FOR_THE_WINNER:
            self._keeper.discard(trial)
        end_launch_if_fatal(self.sweep, failure)
        if failure.kind == "disk_full" and self._recorder.folder.is_nearly_full():
            self.make_room()
        if running.is_mixed_up:
            failure = replace(failure, kind="port_taken")
        elif failure.kind == "port_taken":
            for neighbour in self._running.values():
                neighbour.is_mixed_up = not neighbour.has_reported
        if self._resumes.starts_over(trial, running.job, failure, running.has_reported):
            self._recovery.waiting.appendleft(work)
            return
        if self._recovery.tries_again(work, failure, running.neighbours):
            return
        if doing := FOR_THE_WINNER.get(work.purpose):
            self._say(f"{doing} {trial.id} failed: {failure.traceback or failure.message}")
            return
        self._recorder.write("end", trial=trial.id, end=after_failure(self.sweep, failure))
        self._on_end(work)

    def _on_end(self, work: Work) -> None:
        record, first = self._recorder.record, work.first or work.trial
        if running := self._running.get(work.trial.id):
            running.settled = True
        if work.trial.score is not None:
            self._recovery.on_success()
        if first.is_refit:
            self._keeper.prune(first, keep_weights=True)
            return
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
