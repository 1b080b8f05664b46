"""What the advice, the plots and the summary all read: the record, with its sweep and its ranking."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from sweeps.collectors.outcome import Outcome
from sweeps.collectors.results import Results
from sweeps.collectors.tables import scoring_metrics
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.scheduling.positions import untrained_reports
from sweeps.spec.distributions import Around, Choice, Range, is_number
from sweeps.spec.space.search_space import Parameter
from sweeps.spec.space.values import meaning


class Evidence(Outcome):
    def __init__(self, record: Record, folder: Folder) -> None:
        super().__init__(record)
        self.folder, self.results = folder, Results(self, folder)

    @property
    def finished(self) -> bool:
        return self.record.launches[-1].outcome == "finished"

    def status(self, trial: Trial) -> str:
        """The tables say `interrupted` of a running trial, and `stopped` of one that may yet go on."""
        if not trial.finished and trial.id in self.record.running:
            return "running"
        return "paused" if trial.paused and not self.finished else trial.status

    def planned_epochs(self, trial: Trial) -> int | None:
        """For a loop of the task's own, the reports that it would give at its pace so far. None if that is unknown."""
        if trial.runner.follows_training:
            return int(trial.settings["training"]["epochs"])
        if trial.status == "completed" or not trial.epochs or not (share := trial.epochs[-1].share):
            return None
        lead = untrained_reports(trial.facts, trial.epochs[0])
        return lead + round((len(trial.epochs) - lead) / share) or None

    @cached_property
    def places(self) -> dict[str, int]:
        return {trial.id: place for place, trial in enumerate(self.standings.ranked, 1)}

    def scoring_metrics(self, trial: Trial) -> dict[str, float]:
        return scoring_metrics(trial, self.standings)

    @property
    def stopped_ahead(self) -> list[Trial]:
        """The trials that had a better score than the winner when they were stopped, the best first."""
        winner = self.standings.winner
        stopped = (trial for trial in self.scored if trial.status == "stopped" and not trial.breach)
        return [trial for trial in stopped if winner and self.badness(trial) < self.badness(winner)]

    @property
    def checkpoint_bytes(self) -> int:
        """The largest that a loop of the task's own has written."""
        return max((trial.facts.get("checkpoint_bytes", 0) for trial in self.record.members.values()), default=0)

    @property
    def failed(self) -> int:
        """The number of trials that failed, if they are most of those that ended, and else 0."""
        ended = [trial.status for trial in self.standings.ranked if trial.finished]
        failed = sum(status in ("failed", "out_of_memory") for status in ended)
        return failed if failed > len(ended) / 2 else 0

    def placed(self, trials: Iterable[Trial]) -> list[Trial]:
        """Without a baseline that lies outside the ranges, and so has no place on a parameter's axis."""
        return [trial for trial in trials if not (trial.is_baseline and self.outside(trial))]

    def outside(self, trial: Trial) -> list[Parameter]:
        given = (parameter for parameter in self.space.swept if parameter.name in trial.parameters)
        return [each for each in given if not each.distribution.holds(trial.parameters[each.name])]

    @property
    def follows_training(self) -> bool:
        return any(trial.runner.follows_training for trial in self.scored)

    def badness(self, trial: Trial) -> float:
        assert trial.score is not None
        return self.objectives.badness(trial.score)

    def parameter(self, field: str) -> Parameter | None:
        """The one that sets a field, however the file spells it."""
        return next(
            (parameter for parameter in self.space.parameters.values() if meaning(parameter.name) == meaning(field)),
            None,
        )

    def swept_numbers(self, field: str) -> Parameter | None:
        found = self.parameter(field)
        return found if found and found.swept and is_numeric(found) else None


def is_numeric(parameter: Parameter) -> bool:
    distribution = parameter.distribution
    return isinstance(distribution, Range) or all(is_number(value) for value in distribution.values)


def is_logarithmic(parameter: Parameter) -> bool:
    """Also a list whose values are spaced by factors rather than by steps."""
    distribution = parameter.distribution
    if isinstance(distribution, Around):
        return distribution.scale == "log"
    if isinstance(distribution, Range):
        return distribution.family == "log_uniform" or (distribution.family == "log_normal" and distribution.q is None)
    if not is_numeric(parameter) or min(distribution.values) <= 0:
        return False
    values = sorted(distribution.values)
    return values[-1] >= 4 * values[0] and values[-1] - values[-2] > 1.5 * (values[1] - values[0])


def position(parameter: Parameter, value: Any) -> float:
    """Where a value lies in its parameter's range, from 0 to 1. For `around`, that is the range of the first look."""
    distribution = parameter.distribution
    if isinstance(distribution, Range):
        return min(max(distribution.position(value), distribution.reach[0]), distribution.reach[1])
    ordered = Choice(tuple(sorted(distribution.values))) if is_numeric(parameter) else distribution
    return (ordered.index(value) or 0) / max(distribution.size - 1, 1)
