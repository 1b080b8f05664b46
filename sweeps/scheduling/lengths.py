"""How long trials train: from their settings, and where those do not say, from the trials so far."""

from sweeps.record.trial import Trial
from sweeps.scheduling.positions import Reported, position
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep


class Lengths:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._runs = sweep, len(sweep.file.runs)
        self._completed, self._mean_epochs = 0, 0.0
        self._most_reports, self._last_reports = 0, set[int]()

    def on_report(self, number: int) -> None:
        self._most_reports = max(self._most_reports, number)

    def on_completed(self, trial: Trial) -> None:
        self._last_reports.add(len(trial.epochs))
        self._completed += 1
        self._mean_epochs += (trial.epochs_run - self._mean_epochs) / self._completed

    def to_finish(self, spec: TrialSpec, done: float = 0) -> float:
        """The epochs that a setting takes to finish, with its other runs. Where its length is not known, a little."""
        training, length = spec.settings.training, float(spec.settings.training.epochs)
        if not self._sweep.runner.follows_training:
            return 1e-9
        if training.patience:
            length = min(length, self._mean_epochs)
        return max(length - done, training.epoch_at(1)) + (self._runs - 1) * length

    def owed(self, trial: Trial, spec: TrialSpec) -> float:
        """The epochs that a running trial, or another run of a setting, needs to finish."""
        others = self.to_finish(spec) - self.to_finish(spec) / self._runs
        return 0 if trial.finished else self.to_finish(spec, trial.epochs_run) - others * (trial.confirms is not None)

    def may_be_last(self, spec: TrialSpec, number: int, report: Reported, lead: int) -> bool:
        """Whether a loop of the task's own may be about to save its model. A stop would then only lose that."""
        if self._sweep.runner.follows_training:
            return False
        counts_from_0 = self._sweep.file.metric.step is not None
        length, at = self._sweep.length(spec), position(self._sweep, number, report)
        if report.share:  # an untrained first report may be the first of epochs that are counted from 0
            return report.share * (1 + lead / max(number - lead, 1)) > 1 - 1e-9 or (counts_from_0 and at + 1 == length)
        if length and length - counts_from_0 <= at <= length:
            return True
        return (number >= self._most_reports or number in self._last_reports) and not (length and at < length)
