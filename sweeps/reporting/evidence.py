"""What the advice, the plots and the summary all read: the record, with its sweep and its ranking."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from sweeps.collectors.results import Results
from sweeps.collectors.tables import scoring_metrics
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.reporting.idle import idle_parameters
from sweeps.reporting.noise import looks_like_noise
from sweeps.scheduling.standings import Standings
from sweeps.spec.distributions import Around, Choice, Range, is_number
from sweeps.spec.reading.document import Document
from sweeps.spec.space.parameters import read_space
from sweeps.spec.space.search_space import Parameter
from sweeps.spec.space.values import meaning


class Evidence:
    def __init__(self, record: Record, folder: Folder) -> None:
        self.record, self.folder, self.sweep = record, folder, record.launches[-1].sweep
        self.launch, self.file = record.launches[-1], record.launches[-1].file
        self.metric, self.objectives = self.file.metric, self.file.objectives
        self.space = read_space(Document(self.sweep, "the record"), self.file.parameters, router=None)
        self.standings = Standings.of(record, self.file)
        self.results = Results(record, folder)

    @property
    def finished(self) -> bool:
        return self.record.launches[-1].outcome == "finished"

    def status(self, trial: Trial) -> str:
        """The tables say `interrupted` of a running trial, and `stopped` of one that may yet go on."""
        if not trial.finished and trial.id in self.record.running:
            return "running"
        return "paused" if trial.paused and not self.finished else trial.status

    def planned_epochs(self, trial: Trial) -> int | None:
        """None where the task decides for itself how long it trains."""
        return trial.settings["training"]["epochs"] if trial.runner.follows_training else None

    def scoring_metrics(self, trial: Trial) -> dict[str, float]:
        return scoring_metrics(trial, self.standings)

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
    def claimed_winner(self) -> Trial | None:
        """The first of the ranking, unless the evidence says nothing for it."""
        return (
            None
            if self.nothing_mattered or self.is_noise or (self.idle and not self.tuned_names)
            else self.standings.winner
        )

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
    def swept_names(self) -> list[str]:
        return [parameter.name for parameter in self.space.swept]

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
