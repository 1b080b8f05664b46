"""The one account of who has won, which the tables, the verdict, the page and the files all read."""

from functools import cached_property

from sweeps.collectors.idle import idle_parameters
from sweeps.collectors.noise import looks_like_noise
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.standings import Standings
from sweeps.spec.reading.document import Document
from sweeps.spec.space.parameters import read_space


class Outcome:
    def __init__(self, record: Record) -> None:
        self.record, self.launch = record, record.launches[-1]
        self.sweep, self.file = self.launch.sweep, self.launch.file
        self.metric, self.objectives = self.file.metric, self.file.objectives
        self.space = read_space(Document(self.sweep, "the record"), self.file.parameters, router=None)
        self.standings = Standings.of(record, self.file)

    @property
    def swept_names(self) -> list[str]:
        return [parameter.name for parameter in self.space.swept]

    @cached_property
    def scored(self) -> list[Trial]:
        """The trials that ended with a score, the best first."""
        return [trial for trial in self.standings.ranked if trial.finished and trial.score is not None]

    @cached_property
    def nothing_mattered(self) -> bool:
        """Whether trials of different settings all gave the very same curve, as far as each of them went."""
        names = [each.name for each in self.objectives.all]
        curves = [[repr([*map(epoch.given.get, names)]) for epoch in trial.epochs] for trial in self.scored]
        longest = max(curves, key=len, default=[])
        completed = {
            (len(trial.epochs), trial.costs, trial.breach) for trial in self.scored if trial.status == "completed"
        }
        settings = {repr(trial.parameters) for trial in self.scored}
        all_scored = len(self.scored) == sum(trial.finished for trial in self.standings.ranked)
        return (
            all_scored
            and len(settings) > 1 >= len(completed)
            and all(curve == longest[: len(curve)] for curve in curves)
        )

    @cached_property
    def idle(self) -> dict[str, str]:
        """The swept parameters that changed nothing, each with a sentence that says how that is known."""
        return dict(idle_parameters(self.space, self.scored))

    @property
    def tuned_names(self) -> list[str]:
        """Those for which the winner's value means something."""
        return [name for name in self.swept_names if name not in self.idle]

    @cached_property
    def is_noise(self) -> bool:
        return looks_like_noise(
            [[epoch.given.get(self.metric.name) for epoch in trial.epochs] for trial in self.scored]
        )

    @property
    def winner(self) -> Trial | None:
        """The first of the ranking, unless the evidence says nothing for it."""
        return (
            None
            if self.nothing_mattered or self.is_noise or (self.idle and not self.tuned_names)
            else self.standings.winner
        )
