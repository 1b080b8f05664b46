"""Describing a stretch of a trial to the workers, with what the launch has learnt from earlier ones."""

import itertools
import math
from collections.abc import Callable

from sweeps.controller.files import FileLedger
from sweeps.controller.recovery import Recovery
from sweeps.controller.stages import Work
from sweeps.messages import Deadlines, FileOptions, Job, LoopOptions, OwnLoopOptions, Report
from sweeps.record.keeper import CheckpointKeeper, export_name, scoring_checkpoint
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.scheduler import Scheduler
from sweeps.spec.sweep import Sweep
from trainables.goal import averaged_name

SILENCE_SECONDS = 300
_MOST_AVERAGED_BYTES = 2**28  # unasked, a larger copy of the weights might not fit on the device
FOR_THE_WINNER = {"retrain": "Retraining", "export": "Saving the weights of", "test": "Testing"}


class JobMaker:
    def __init__(
        self,
        sweep: Sweep,
        record: Record,
        scheduler: Scheduler,
        keeper: CheckpointKeeper,
        recovery: Recovery,
        files: FileLedger,
        wandb_variables: Callable[[str], dict[str, str]],
    ) -> None:
        self._sweep, self._scheduler, self._keeper, self._recovery = sweep, scheduler, keeper, recovery
        self._record, self._files, self._wandb_variables = record, files, wandb_variables
        trials = record.members.values()
        self._longest_epoch = max((epoch.seconds for trial in trials for epoch in trial.epochs), default=0)

    def on_report(self, report: Report) -> None:
        self._longest_epoch = max(self._longest_epoch, report.seconds)

    def _began_with_raw_weights(self) -> bool:
        """Whether the recorded trials were judged without averaging. They would lose at the rungs to averaged ones."""
        name = averaged_name(self._sweep.file.metric.name)
        for trial in self._record.members.values():
            steps = self._sweep.averaged_at(self._scheduler.specs[trial.id])
            if not steps or len(trial.epochs) >= steps[0]:
                return not (steps and name in trial.epochs[steps[0] - 1].metrics)
        return False

    def _last_step_of_refit(self, trial: Trial) -> int | None:
        """With no validation set to choose an epoch, the refit ends where the winner was at its best."""
        refit = self._sweep.file.refit
        if not (trial.is_refit and refit and refit.with_validation) or "epochs" in refit.training:
            return None
        winner = self._record.trials[trial.confirms or ""]
        assert winner.scoring_epoch
        return math.ceil(winner.scoring_epoch.number * trial.per_epoch / winner.per_epoch)

    def job(self, work: Work, running: list[str]) -> Job:
        sweep, trial, purpose = self._sweep, work.trial, work.purpose
        scoring = trial.scoring_epoch if purpose in FOR_THE_WINNER else None
        checkpoint = (
            None if purpose == "retrain" else scoring_checkpoint(trial) if scoring else self._keeper.resume_point(trial)
        )
        return Job(
            trial.id,
            purpose,
            work.spec.settings.to_json(),
            trial.metric.name,
            *self._recovery.resources(work),
            runner=sweep.runner.name,
            has_auto_cpus=work.spec.has_auto_cpus,
            checkpoint=checkpoint,
            rungs=[step for step in sweep.rungs(work.spec) if step > trial.passed] if purpose == "search" else [],
            last_step=scoring.number if scoring else self._last_step_of_refit(trial),
            deadlines=Deadlines(
                timeout=None if trial.is_refit else sweep.file.trial_timeout,
                silence=max(SILENCE_SECONDS, 3 * self._longest_epoch),
            ),
            loop=self._loop_options(work),
            own=OwnLoopOptions() if sweep.runner.follows_training else self._own_loop_options(work),
            files=FileOptions() if sweep.runner.follows_training else FileOptions(self._files.writers, running),
        )

    def _loop_options(self, work: Work) -> LoopOptions:
        file, trial = self._sweep.file, work.trial
        shares = work.spec.settings.training.share_data and not (trial.is_refit or trial.id in self._recovery.unshared)
        asks_for_averages = file.early_terminate and file.early_terminate.weights
        averages = work.purpose == "search" and (asks_for_averages or not self._began_with_raw_weights())
        return LoopOptions(
            maximize=trial.objectives.maximize,
            with_validation=bool(trial.is_refit and file.refit and file.refit.with_validation),
            export_to=export_name(trial),
            averaged_at=self._sweep.averaged_at(work.spec) if averages else [],
            most_averaged_bytes=math.inf if asks_for_averages else _MOST_AVERAGED_BYTES,
            shared_bytes=file.resources.shared_data_mb * 1e6 if shares and work.purpose != "test" else 0,
        )

    def _own_loop_options(self, work: Work) -> OwnLoopOptions:
        file, scored = self._sweep.file, (other for other in self._scheduler.ranked if other.score is not None)
        sweep, facts, settings = self._sweep, work.trial.facts, file.early_terminate
        may_pause = work.purpose == "search" and settings and settings.pause is not False
        shares = (
            [rung / (sweep.span(work.spec) or 1) for rung in sweep.rungs(work.spec)] if sweep.goes_by_shares else None
        )
        own = [facts.get("series")] if self._keeper.resume_point(work.trial) else []
        return OwnLoopOptions(
            further_metrics=file.objectives.further_names,
            swept=[each.name for each in sweep.space.swept] + list(file.average_over),
            series=next(itertools.chain(own, (other.facts.get("series") for other in scored)), None),
            may_resume=sweep.may_resume,
            rung_shares=shares if may_pause else [],
            counters=[epoch.counters for epoch in work.trial.epochs],
            values=[epoch.given[work.trial.metric.name] for epoch in work.trial.epochs],
            witnesses={name: each for name, each in facts.items() if name.startswith("witnesses.")},
            first_weights=facts.get("start", [None])[0],
            warming_until=facts.get("warming_until", 0),
            wandb=self._wandb_variables(work.trial.id) if "wandb" in file.loggers and work.purpose == "search" else {},
        )
