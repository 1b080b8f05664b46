"""Which trials keep their checkpoints and their folders."""

from sweeps.record.folder import TRIAL_DIRS
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.scheduler import Scheduler
from sweeps.scheduling.standings import Standings
from sweeps.spec.schema import SweepFile


class Retention:
    def __init__(self, file: SweepFile, record: Record, scheduler: Scheduler, keeper: CheckpointKeeper) -> None:
        self._file, self._record, self._scheduler, self._keeper = file, record, scheduler, keeper

    def on_end(self, trial: Trial, running: set[str]) -> None:
        """Prunes what a trial's end makes needless. The scheduler must have ranked the trial first."""
        ranked, kept = self._scheduler.ranked, self._kept(finished=False)
        if trial.paused:
            self._keeper.paused.add(trial.id)
        for each in [trial, *ranked[kept : kept + 1], *self._release_paused()]:
            self._keeper.prune(each, keep_weights=each.score is not None and each in ranked[:kept])
        for pushed_out in ranked[kept : kept + 1]:
            if pushed_out.id not in running:
                self._prune_trial_dir(pushed_out)

    def _release_paused(self) -> list[Trial]:
        """Those that lose their checkpoint, to keep within checkpoints.keep_paused."""
        surplus = self._scheduler.least_promising(self._keeper.paused, self._file.checkpoints.keep_paused)
        self._keeper.paused -= {each.id for each in surplus}
        for each in surplus:
            self._scheduler.on_pruned(each.id)
        return surplus

    def _kept(self, finished: bool) -> int:
        file = self._file
        return max(file.checkpoints.keep_top, file.confirm.top if file.confirm and not finished else 0)

    def _prune_trial_dir(self, trial: Trial) -> None:
        if self._file.checkpoints.prune_trial_dirs and trial.finished:
            self._keeper.delete([f"{TRIAL_DIRS}/{trial.id}"])

    def tidy(self, finished: bool) -> None:
        """Leaves the weights of the best `keep_top` trials, and what unfinished ones resume from."""
        record = self._record
        ranked = Standings.of(record, self._file).ranked
        best = {trial.id for trial in ranked[: self._kept(finished)] if trial.score is not None}
        unfinished = {trial.id for trial in ranked if not trial.finished}
        self._keeper.rescan()
        paused = () if finished else self._scheduler.paused
        self._keeper.paused = {name for name in paused if self._keeper.resume_point(record.trials[name])}
        for name in set(paused) - self._keeper.paused:
            self._scheduler.on_pruned(name)
        self._release_paused()
        for trial in record.trials.values():
            if trial.id in record.members or trial.confirms:
                self._keeper.prune(trial, keep_weights=trial.id in best or trial.id in unfinished)
                if trial.id not in best:
                    self._prune_trial_dir(trial)
