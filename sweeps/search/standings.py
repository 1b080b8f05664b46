"""Who leads: the ranking, the finalists, and what their reruns show."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from sweeps.record.state import Record, Trial
from sweeps.spec.schema import Confirm, SweepFile

_ORDER = {"completed": 0, "stopped": 1, "interrupted": 2}
_FIRST_FRESH_SEED = 1_000_000


def rank_key(trial: Trial) -> tuple[int, float, int, str]:
    score = trial.score
    standing = (len(_ORDER), 0.0) if score is None else (_ORDER[trial.status], trial.metric.badness(score))
    return *standing, len(trial.id), trial.id


def contenders(ranked: Sequence[Trial]) -> list[Trial]:
    """Those that can win: the completed trials, or the stopped ones if none completed."""
    scored = [trial for trial in ranked if trial.finished and trial.score is not None]
    return [trial for trial in scored if trial.status == scored[0].status]


def finalists(ranked: Sequence[Trial], confirm: Confirm) -> list[Trial]:
    """The best distinct settings: where the seed is swept, trials that differ only in it are one finalist."""
    distinct: dict[str, Trial] = {}
    for trial in contenders(ranked):
        if len(distinct) < confirm.top:
            distinct.setdefault(json.dumps({**trial.parameters, "seed": None}, sort_keys=True), trial)
    return list(distinct.values())


def fresh_seeds(trials: Iterable[Trial], count: int) -> range:
    """The same for every finalist, and used by no trial of the search."""
    first = _FIRST_FRESH_SEED + max((trial.settings["seed"] for trial in trials), default=0)
    return range(first, first + count)


def rerun_id(finalist: Trial, seed: int) -> str:
    return f"{finalist.id}-seed{seed}"


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean. NaN for fewer than two values."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return math.nan, math.nan
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - margin, fmean(values) + margin


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    scores: dict[int, float]
    """By seed. A rerun that diverged or failed has none."""

    @property
    def mean(self) -> float:
        return fmean(self.scores.values()) if self.scores else math.nan

    def tied_with(self, other: "Finalist") -> bool:
        """Whether the 95% interval of their differences, seed by seed, holds 0."""
        if self.scores.keys() != other.scores.keys():
            return False
        low, high = interval([score - other.scores[seed] for seed, score in self.scores.items()])
        return not (low > 0 or high < 0)


@dataclass(frozen=True)
class Standings:
    ranked: list[Trial]
    """The winner first."""
    winner: Trial | None
    finalists: list[Finalist]
    """The winner first. Empty without `confirm`, and until every rerun has ended."""

    @classmethod
    def of(cls, record: Record, file: SweepFile) -> "Standings":
        ranked = sorted(record.members.values(), key=rank_key)
        confirmed = _confirmed(record, ranked, file) if file.confirm else []
        leaders = {each.trial.id: each.trial for each in confirmed}
        ranked = [*leaders.values(), *(trial for trial in ranked if trial.id not in leaders)]
        return cls(ranked, ranked[0] if contenders(ranked[:1]) else None, confirmed)


def _confirmed(record: Record, ranked: list[Trial], file: SweepFile) -> list[Finalist]:
    assert file.confirm
    seeds, found = fresh_seeds(ranked, file.confirm.seeds), []
    for trial in finalists(ranked, file.confirm):
        reruns = {seed: record.trials.get(rerun_id(trial, seed)) for seed in seeds}
        if not all(rerun and rerun.finished for rerun in reruns.values()):
            return []
        found.append(
            Finalist(trial, {seed: rerun.score for seed, rerun in reruns.items() if rerun and rerun.score is not None})
        )
    # Settings that diverge on some seeds do not hold up, whatever they score on the others.
    return sorted(found, key=lambda each: (-len(each.scores), file.metric.badness(each.mean) if each.scores else 0.0))
