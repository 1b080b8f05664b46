"""Ray Tune's Searcher, TrialScheduler, Callback and Stopper, each a thin line to the conductor."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback, TBXLoggerCallback
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweeps.errors import SweepError
from sweeps.record.state import decode_figures
from sweeps.record.storage import Folder
from sweeps.runtime import ray_private
from sweeps.runtime.cluster import Cluster
from sweeps.runtime.conductor import Conductor
from sweeps.runtime.display import Display
from sweeps.runtime.job import JOB_KEY, REPORT_KEY, Context, Job, loss_of_worker
from sweeps.runtime.local import environment
from sweeps.runtime.trainable import SweepTrainable
from sweeps.search.agenda import Assignment

_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would swallow the signal
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher sets the limit
    "TUNE_GLOBAL_CHECKPOINT_S": "120",  # each snapshot copies every trial, and a resume needs none of them
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


class Drive:
    """What the four share. An error is kept for after Tune has ended in good order."""

    def __init__(
        self, conductor: Conductor, cluster: Cluster, display: Display, interrupted: Callable[[], bool]
    ) -> None:
        self.conductor, self.cluster, self.display, self._interrupted = conductor, cluster, display, interrupted
        self.assignments: dict[str, Assignment] = {}
        self.silent: set[str] = set()
        """Tune trials that have not reported yet."""
        self.actors: dict[str, Any] = {}
        self.error: SweepError | None = None

    @property
    def ending(self) -> bool:
        return self.error is not None or self._interrupted()

    @contextlib.contextmanager
    def keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except SweepError as error:
            self.error = self.error or error

    def job(self, assignment: Assignment) -> Job:
        trial, purpose, conductor = assignment.trial, assignment.purpose, self.conductor
        workers, cpus, gpus = self.cluster.sizing.resolve(assignment.plan.shape)
        scoring = trial.scoring_epoch if purpose in ("retrain", "test") else None
        checkpoint = (
            conductor.keeper.resume_point(trial)
            if scoring is None
            else scoring.checkpoint
            if purpose == "test"
            else None
        )
        checks = list(conductor.sweep.checks(assignment.plan)) if purpose == "search" else []
        settings, host = assignment.plan.settings.to_json(), self.cluster.group_host
        return Job(
            trial.id,
            purpose,
            settings,
            workers,
            cpus,
            gpus or 0,
            host,
            checkpoint,
            checks,
            scoring.number if scoring else None,
        )


class _Unsaved:
    """Tune pickles these into its snapshot. A resume reads our own record instead."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class SweepSearcher(_Unsaved, Searcher):
    def __init__(self, drive: Drive) -> None:
        super().__init__()
        self._drive = drive

    def suggest(self, trial_id: str) -> Any:
        drive = self._drive
        if len(drive.assignments) < drive.cluster.slots and not drive.ending:
            with drive.keeping_errors():
                if assignment := drive.conductor.start_next():
                    drive.assignments[trial_id] = assignment
                    drive.silent.add(trial_id)
                    return {**assignment.plan.point, JOB_KEY: drive.job(assignment).to_json()}
        return None if drive.assignments else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """The conductor has heard already."""

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: a resume reads our own record."""


class SweepScheduler(_Unsaved, FIFOScheduler):
    def __init__(self, drive: Drive) -> None:
        super().__init__()
        self._drive = drive
        self._keeps_actors = bool(drive.conductor.sweep.file.confirm) and len(drive.cluster.sizing.shapes) == 1

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        confirm = self._drive.conductor.sweep.file.confirm
        if self._keeps_actors and confirm:
            self._keeps_actors = False
            ray_private.keep_idle_actors(tune_controller, trial, confirm.top * confirm.seeds)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        drive, (report,) = self._drive, result[REPORT_KEY]
        drive.silent.discard(trial.trial_id)
        assignment, goes_on = drive.assignments[trial.trial_id], False
        # What fails while the sweep is ending may have got the same signal, so it is left to be resumed.
        if not (drive.ending and "failure" in report):
            if report.get("failure", {}).get("kind") == "lost":
                drive.cluster.look_again()
            with drive.keeping_errors():
                goes_on = drive.conductor.on_report(assignment, report)
                drive.display.reported(assignment, report)
        if goes_on:
            return TrialScheduler.CONTINUE
        del drive.assignments[trial.trial_id]
        drive.actors.pop(trial.trial_id).release.remote()
        return TrialScheduler.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials anyway. Naming the oldest would hand it the first free actor and end its own,
        which is still starting, so that short trials all ran on one actor."""


class SweepCallback(tune.Callback):
    def __init__(self, drive: Drive) -> None:
        self._drive = drive

    __getstate__ = _Unsaved.__getstate__

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        """Gives the loggers, which come after, plain figures in place of our report."""
        (report,) = result.pop(REPORT_KEY)
        epoch, job = report.get("epoch", {}), Job.from_config(trial.config)
        earlier = {name: value for name, value in trial.last_result.items() if name not in result}
        figures = decode_figures(epoch.get("figures") or report.get("test") or report.get("completed") or {})
        own = {name: epoch[name] for name in ("epoch", "lr") if epoch.get(name) is not None}
        result.update(earlier | figures | own | result)
        result.update(
            sweep_trial_id=job.trial_id,
            purpose=job.purpose,
            status=self._drive.conductor.record.trials[job.trial_id].status if result["done"] else "running",
        )
        result["config"] = {name: value for name, value in trial.config.items() if name != JOB_KEY}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        trial.evaluated_params.pop(JOB_KEY, None)
        self._drive.actors[trial.trial_id] = ray_private.actor_of(trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        drive = self._drive
        drive.silent.discard(trial.trial_id)
        drive.actors.pop(trial.trial_id, None)
        assignment = drive.assignments.pop(trial.trial_id, None)
        if assignment and not drive.ending:
            drive.cluster.look_again()
            with drive.keeping_errors():
                drive.conductor.on_failure(
                    assignment, loss_of_worker(Path(trial.error_file).read_text(errors="replace"))
                )
                drive.display.reported(assignment, {"failure": {}})

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        drive = self._drive
        if not drive.ending:
            drive.cluster.watch(len(drive.assignments), drive.conductor.agenda.backlog, bool(drive.silent))
            drive.display.refresh()


class SweepStopper(_Unsaved, tune.Stopper):
    def __init__(self, drive: Drive) -> None:
        self._drive = drive

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        while self._drive.ending and self._drive.actors:  # Tune would wait for each to finish its epoch
            ray.kill(self._drive.actors.popitem()[1])
        return self._drive.ending


def _name(trial: Any) -> str:
    job = Job.from_config(trial.config)
    return job.trial_id if job.purpose in ("search", "confirm") else f"{job.trial_id}-{job.purpose}"


def run_tuner(drive: Drive, context: Context, folder: Folder, launch: int) -> None:
    ray_private.import_tensorboard_writer()
    run_config = tune.RunConfig(
        name=f"launch-{launch:04d}",
        storage_path=folder.path("tune"),
        storage_filesystem=folder.filesystem,
        verbose=0,
        stop=SweepStopper(drive),
        callbacks=[SweepCallback(drive), JsonLoggerCallback(), TBXLoggerCallback()],
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
    )
    tune_config = tune.TuneConfig(
        search_alg=SweepSearcher(drive),
        scheduler=SweepScheduler(drive),
        num_samples=-1,
        reuse_actors=True,
        trial_name_creator=_name,
        trial_dirname_creator=lambda trial: f"{_name(trial)}_{trial.trial_id}",
    )
    with environment(_TUNE_SETTINGS), ray_private.any_loss_as_actor_death(), folder.trying("write", "tune"):
        tune.Tuner(
            tune.with_parameters(SweepTrainable, context=context), tune_config=tune_config, run_config=run_config
        ).fit()
    if drive.error:
        raise drive.error
