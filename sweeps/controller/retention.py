"""Which trials keep their checkpoints and their folders."""

from sweeps.record.folder import TRIAL_DIRS
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.scheduler import Scheduler
from sweeps.scheduling.standings import Standings, pareto_front
from sweeps.spec.schema import SweepFile


class Retention:
    def __init__(self, file: SweepFile, record: Record, scheduler: Scheduler, keeper: CheckpointKeeper) -> None:
        self._file, self._record, self._scheduler, self._keeper = file, record, scheduler, keeper
        self._keep_paused = file.checkpoints.keep_paused
        self._front: list[Trial] = []

    def on_end(self, trial: Trial, running: set[str]) -> None:
        """Prunes what a trial's end makes needless. The scheduler must have ranked the trial first."""
        ranked, kept = self._scheduler.ranked, self._kept(finished=False)
        if trial.paused:
            self._keeper.paused.add(trial.id)
        before = self._front
        if self._file.metrics and trial.confirms is None:
            self._front = pareto_front([*before, trial])
        leaders, overtaken = self._leaders(), [each for each in before if each not in self._front]
        for each in [trial, *ranked[kept : kept + 1], *overtaken, *self._release_paused()]:
            self._keeper.prune(each, keep_weights=each.score is not None and each.id in leaders)
            if each.id not in running and each.id not in leaders:
                self._prune_trial_dir(each)

    def on_exit(self, trial: Trial) -> None:
        """A trial's folder is left alone until its processes are gone."""
        if (
            trial.id not in self._leaders()
            and trial.confirms is None
            and any(trial is other for other in self._scheduler.ranked)
        ):
            self._prune_trial_dir(trial)

    def make_room(self) -> int:
        """Prunes the less promising half of the paused trials, for a full disk, and gives their number."""
        if not self._keeper.paused:
            return 0
        self._keep_paused = len(self._keeper.paused) // 2
        for trial in (released := self._release_paused()):
            self._keeper.prune(trial, keep_weights=False)
            self._prune_trial_dir(trial)
        return len(released)

    def _release_paused(self) -> list[Trial]:
        """Those that lose their checkpoint, to keep within checkpoints.keep_paused."""
        surplus = self._scheduler.least_promising(self._keeper.paused, self._keep_paused)
        self._keeper.paused -= {each.id for each in surplus}
        for each in surplus:
            self._scheduler.on_pruned(each.id)
        return surplus

    def _leaders(self) -> set[str]:
        return {trial.id for trial in [*self._scheduler.ranked[: self._kept(finished=False)], *self._front]}

    def _kept(self, finished: bool) -> int:
        file = self._file
        return max(file.checkpoints.keep_top, file.confirm.top if file.confirm and not finished else 0)

    def _prune_trial_dir(self, trial: Trial) -> None:
        if not trial.finished or self._keeper.resume_point(trial):
            return
        if self._file.checkpoints.prune_trial_dirs:
            self._keeper.delete([f"{TRIAL_DIRS}/{trial.id}"])
        elif trial.saved and self._file.resume and self._file.resume.checkpoint:
            self._keeper.delete_matches(f"{TRIAL_DIRS}/{trial.id}", self._file.resume.checkpoint)

    def tidy(self, finished: bool) -> None:
        """Leaves the weights of the best `keep_top` trials, the front and refits, and what others resume from."""
        record = self._record
        standings = Standings.of(record, self._file)
        ranked, self._front = standings.ranked, standings.front
        best = {trial.id for trial in ranked[: self._kept(finished)] if trial.score is not None}
        best |= {trial.id for trial in [*self._front, *(each for each in record.trials.values() if each.is_refit)]}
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
