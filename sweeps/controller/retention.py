"""Which trials keep their checkpoints and their folders."""

from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.ownership import TRIAL_DIRS
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.scheduler import Scheduler
from sweeps.scheduling.standings import Standings, finalists, pareto_front
from sweeps.spec.schema import SweepFile


class Retention:
    def __init__(self, file: SweepFile, record: Record, scheduler: Scheduler, keeper: CheckpointKeeper) -> None:
        self._file, self._record, self._scheduler, self._keeper = file, record, scheduler, keeper
        self._keep_paused = file.checkpoints.keep_paused
        self._front: list[Trial] = []
        self._leaders: dict[str, Trial] = {}

    def on_end(self, trial: Trial, running: set[str]) -> None:
        """Prunes what a trial's end makes needless. The scheduler must have ranked the trial first."""
        if trial.paused:
            self._keeper.paused.add(trial.id)
        if self._file.metrics and trial.confirms is None:
            self._front = pareto_front([*self._front, trial])
        before, self._leaders = self._leaders, self._leaders_among(self._scheduler.ranked, finished=False)
        overtaken = [leader for leader in before.values() if leader.id not in self._leaders and leader.finished]
        for each in [trial, *overtaken, *self._release_paused()]:
            self._keeper.prune(each, keep_weights=each.id in self._leaders)
            if each.id not in running and each.id not in self._leaders:
                self._prune_trial_dir(each)

    def on_exit(self, trial: Trial) -> None:
        """A trial's folder is left alone until its processes are gone."""
        if (
            trial.id not in self._leaders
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

    def _leaders_among(self, ranked: list[Trial], finished: bool) -> dict[str, Trial]:
        """The trials that keep their weights: the best, the front and, until one has won, the finalists."""
        leaders = [*ranked[: self._file.checkpoints.keep_top], *self._front]
        if (confirm := self._file.confirm) and not finished:  # a twin is a finalist once its better is displaced
            leaders += [*ranked[: confirm.top], *finalists(self._record, ranked, self._file)]
        return {trial.id: trial for trial in leaders if trial.score is not None}

    def _prune_trial_dir(self, trial: Trial) -> None:
        if not trial.finished or self._keeper.resume_point(trial):
            return
        if self._file.checkpoints.prune_trial_dirs:
            self._keeper.delete([f"{TRIAL_DIRS}/{trial.id}"])
        elif trial.saved and self._file.resume and self._file.resume.checkpoint:
            self._keeper.delete_matches(f"{TRIAL_DIRS}/{trial.id}", self._file.resume.checkpoint)

    def tidy(self, finished: bool) -> None:
        """Leaves the weights of the leaders and of refits, and what other trials resume from."""
        record = self._record
        standings = Standings.of(record, self._file)
        ranked, self._front = standings.ranked, standings.front
        self._leaders = self._leaders_among(ranked, finished)
        # Under `average_over`, a setting is unfinished while its first run has completed and others have not.
        kept = {*self._leaders, *(trial.id for trial in ranked if not trial.finished)}
        kept |= {trial.id for trial in record.trials.values() if trial.is_refit}
        self._keeper.rescan()
        paused = () if finished else self._scheduler.paused
        self._keeper.paused = {name for name in paused if self._keeper.resume_point(record.trials[name])}
        for name in set(paused) - self._keeper.paused:
            self._scheduler.on_pruned(name)
        self._release_paused()
        for trial in record.trials.values():
            if trial.id in record.members or trial.confirms:
                self._keeper.prune(trial, keep_weights=trial.id in kept)
                if trial.id not in kept:
                    self._prune_trial_dir(trial)
