"""Ray Tune's Searcher, TrialScheduler, Callback and Stopper, each a thin line to the controller."""

import os
import queue
import sys
import time
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweeps.backends import Delivery
from sweeps.backends.ray import private, protocol
from sweeps.backends.ray.cluster import Cluster
from sweeps.backends.ray.link import Link
from sweeps.backends.ray.trainable import JOB_KEY, MESSAGES_KEY, SweepTrainable, job_config, read_job
from sweeps.backends.sizing import trials_on
from sweeps.messages import RECORDED_TRAINING, Completed, Ended, Failed, Job, Message, Report, Saved, Tested
from sweeps.worker.endings import loss_of_worker
from trainables.failures import Failure

_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the controller sets the limit
    "TUNE_GLOBAL_CHECKPOINT_S": "120",  # each snapshot copies every trial, and a resume needs none of them
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
}
_SECONDS_TO_HEAR_OF_DRAIN = 1
_DRAINED = Failure("moved", "its node is being drained")


@dataclass
class _Live:
    job: Job
    auto_gpus: bool
    began: bool = False
    actor: Any = None
    """Known from its first result."""
    nodes: list[str] = field(default_factory=list)


class _Session:
    """The state of one Tune experiment, which its searcher, scheduler, callback and stopper share."""

    def __init__(self, link: Link, cluster: Cluster, is_lent: bool) -> None:
        self._link, self.cluster, self._is_lent = link, cluster, is_lent
        self.waiting: deque[protocol.StartJob] = deque()
        self.live: dict[str, _Live] = {}
        self.finishing, self._backlog, self.gpus_work = False, 0, False

    def take(self, seconds: float) -> Any:
        try:
            message = self._link.received.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(message, protocol.StartJob):
            self.waiting.append(message)
        elif isinstance(message, protocol.Backlog):
            self._backlog = message.jobs
        elif isinstance(message, protocol.Drain):
            self.cluster.leaving.add(message.name)
            self.cluster.look_again()
        self.finishing |= isinstance(message, protocol.Finish)
        return message

    def deliver(self, live: _Live, messages: list[Message]) -> bool:
        """Tune waits for the answer, and so has the next job by the time that it frees this one's actor."""
        self._link.send(Delivery(live.job.trial_id, messages))
        while not self.finishing:
            if isinstance(answer := self.take(60), protocol.Answer):
                return answer.goes_on
        return False

    def tick(self) -> None:
        while self.take(0):
            pass
        if not self.finishing:
            starting = [each.job.resources for each in self.live.values() if each.actor is None]
            self.cluster.watch(len(self.live), self._backlog, starting)
            nodes = [each.nodes for each in self.live.values() if each.began]
            self.cluster.tell_of_lenders({node for each in nodes for node in each} if all(nodes) else None)

    @property
    def is_making_room(self) -> bool:
        """Whether a job waits for a larger share of a GPU, which reused actors would never free."""
        sizing = self.cluster.sizing
        starting = (each for each in self.live.values() if not (each.actor if sizing.grouped else each.began))
        return any(not each.auto_gpus and each.job.resources not in sizing.requests for each in starting)

    def with_fallback(self, live: _Live, message: Message) -> Message:
        """A drained node's loss, or a GPU's fault, is not the trial's."""
        self.gpus_work |= bool(live.job.gpus) and isinstance(message, Report | Completed)
        failure = message.failure if isinstance(message, Failed) else None
        if failure and failure.kind == "lost" and self.was_drained(live):
            return Failed(_DRAINED)
        if failure and (failure.gpu or failure.kind == "no_gpu"):
            return Failed(self._after_gpu_fault(live, failure))
        if isinstance(message, Report | Completed | Failed | Tested):
            self.cluster.faulty_gpus.on_placed(live.job.trial_id)
        return message

    def was_drained(self, live: _Live) -> bool:
        """For a job that was lost. A lender and its trials may get one signal, so the lender has a moment to call."""
        deadline = time.monotonic() + _SECONDS_TO_HEAR_OF_DRAIN * self._is_lent
        while not self.cluster.is_drained(live.nodes) and time.monotonic() < deadline:
            self.take(0.05)
        return self.cluster.is_drained(live.nodes)

    def _after_gpu_fault(self, live: _Live, fault: Failure) -> Failure:
        """The GPU is set aside. But if torch can use none at all, `auto` moves to the CPUs."""
        cluster, job, faulty = self.cluster, live.job, self.cluster.faulty_gpus
        has_others = bool(fault.gpu) and cluster.fits_without(fault, job.resources)
        if fault.kind == "gpu_crowded" and not has_others:
            faulty.on_placed(job.trial_id)
            return fault
        may_recover = self.gpus_work or any(each.kind != "no_gpu" for each in (fault, *faulty.faults))
        if fault.gpu and cluster.sizing.largest.gpus and (has_others or may_recover):
            faulty.set_aside(fault, min(job.gpus or 1, 1), job.trial_id)
            cluster.look_again()
        elif live.auto_gpus and not self.gpus_work:
            cluster.give_up_gpus(fault.message)
        else:
            return fault
        return Failure("moved", "")


class _OfSession:
    def __init__(self, session: _Session) -> None:
        super().__init__()
        self._session = session

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles these into its snapshot. A resume reads our own record instead."""
        return {}


class SweepSearcher(_OfSession, Searcher):
    def suggest(self, trial_id: str) -> Any:
        session = self._session
        while not (session.waiting or session.live or session.finishing):  # Tune itself would sleep for a second
            session.take(0.2)
            session.tick()
        must_wait = session.is_making_room or session.cluster.faulty_gpus.is_taking_one
        if session.finishing or not session.waiting or must_wait:
            return Searcher.FINISHED if session.finishing else None
        start = session.waiting.popleft()
        job = replace(start.job, gpus=session.cluster.sizing.auto_gpus) if start.job.gpus is None else start.job
        live, cluster = _Live(job, start.job.gpus is None), session.cluster
        if job.gpus and job.gpus > (cluster.sizing.largest.gpus or 1) and not trials_on(cluster.nodes, job.resources):
            failure = Failure("out_of_memory", f"CUDA ran out of memory, and the nodes cannot hold {job.resources}")
            session.deliver(live, [Failed(failure), Ended()])
            return None
        session.live[trial_id] = live
        return {
            **start.point,
            JOB_KEY: job_config(replace(job, packed=cluster.packs(job.resources)), cluster.group_host),
        }

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """The controller has heard already."""

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: a resume reads our own record."""


class SweepScheduler(_OfSession, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        session, live = self._session, self._session.live[trial.trial_id]
        actor, messages, live.nodes = result[MESSAGES_KEY]
        live.actor = live.actor or actor
        if any(isinstance(message, Failed) and message.failure.kind == "lost" for message in messages):
            session.cluster.look_again()
        goes_on = session.deliver(live, [session.with_fallback(live, message) for message in messages])
        ended, saved = Ended() in messages, _has_checkpoint(messages[-1])
        can_move = ended or (saved and goes_on and live.job.purpose != "retrain")
        has_faulty_gpu = any(isinstance(message, Failed) and message.failure.gpu for message in messages)
        if (can_move and session.cluster.is_drained(live.nodes)) or (
            has_faulty_gpu and not session.cluster.sizing.grouped
        ):
            ray.kill(live.actor)  # or Tune would give it the next job
        elif ended:
            return TrialScheduler.STOP
        elif not goes_on:
            live.actor.stop_job.remote()
        return TrialScheduler.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials anyway. Naming the oldest would hand it the first free actor and end its own,
        which is still starting, so that short trials all ran on one actor."""


class SweepCallback(_OfSession, tune.Callback):
    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        """Tune's snapshot need not hold our messages."""
        if Ended() in result.pop(MESSAGES_KEY)[1]:
            del self._session.live[trial.trial_id]

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        trial.evaluated_params.pop(JOB_KEY, None)
        self._session.live[trial.trial_id].began = True

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        session = self._session
        if (live := session.live.pop(trial.trial_id, None)) and not session.finishing:
            session.cluster.look_again()
            failure = loss_of_worker(error := Path(trial.error_file).read_text(errors="replace"))
            if session.was_drained(live):
                failure = _DRAINED
            elif protocol.NO_ROOM in error:
                failure = Failure("moved", protocol.NO_ROOM)
            elif not live.began:  # Tune hands out idle actors without checking that they live
                failure = replace(failure, kind="unstarted")
            session.deliver(live, [Failed(failure), Ended()])

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._session.tick()


class SweepStopper(_OfSession, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        for live in self._session.live.values() if self._session.finishing else ():
            if live.actor:  # Tune would wait for each to finish its epoch
                ray.kill(live.actor)
        return self._session.finishing


def _has_checkpoint(message: Message) -> bool:
    return isinstance(message, Saved) or (isinstance(message, Report) and bool(message.checkpoint or message.saved))


def _name(trial: Any) -> str:
    job = read_job(trial.config)[0]
    return job.trial_id if job.purpose in (*RECORDED_TRAINING, "canary") else f"{job.trial_id}-{job.purpose}"


def run(link: Link, opening: protocol.Open) -> None:
    cluster, folder = Cluster(opening.sizing, opening.context, link.send), opening.context.output.open()
    cluster.check()
    session = _Session(link, cluster, opening.context.is_lent)
    os.environ.update(_TUNE_SETTINGS)
    for name in ("mlflow", "wandb", "comet_ml", "aim"):  # Tune imports each that it can, only to count its callbacks
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    private.survive_any_loss()
    run_config = tune.RunConfig(
        name=opening.experiment,
        storage_path=folder.path("tune"),
        storage_filesystem=folder.filesystem if folder.remote else None,
        verbose=0,
        stop=SweepStopper(session),
        callbacks=[SweepCallback(session)],
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
    )
    tune_config = tune.TuneConfig(
        search_alg=SweepSearcher(session),
        scheduler=SweepScheduler(session),
        num_samples=-1,
        reuse_actors=True,
        trial_name_creator=_name,
        trial_dirname_creator=lambda trial: f"{_name(trial)}_{trial.trial_id}",
    )
    trainable = tune.with_parameters(SweepTrainable, context=opening.context)
    tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
