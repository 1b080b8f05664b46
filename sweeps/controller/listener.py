"""Whatever follows a sweep listens to the controller. It hears of a thing once that is recorded."""

from sweeps.controller.stages import Work
from sweeps.messages import Report


class Listener:
    def on_trial_start(self, work: Work) -> None:
        """Called when a trial or a rerun starts, and again whenever it is resumed."""

    def on_report(self, work: Work, report: Report) -> None:
        """Called once a report of a trial or a rerun is recorded."""

    def on_trial_end(self, work: Work) -> None:
        """Called when a trial or a rerun ends or pauses."""

    def on_notice(self, text: str) -> None:
        """Something that the user should read."""

    def on_tick(self) -> None:
        """Called several times a second."""
