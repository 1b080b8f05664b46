"""Whatever follows a sweep listens to the controller. It hears of a thing once that is recorded."""

from sweeps.controller.stages import Work
from sweeps.messages import Report


class Listener:
    def on_trial_start(self, work: Work) -> None:
        """Of a trial or a rerun, also when it goes on."""

    def on_report(self, work: Work, report: Report) -> None:
        """Likewise."""

    def on_trial_end(self, work: Work) -> None:
        """Likewise."""

    def on_notice(self, text: str) -> None:
        """Something that the user should read."""

    def on_tick(self) -> None:
        """Several times a second."""
