"""Who leads: the ranking, the finalists, and what their reruns show."""

import json
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import mean, stdev
from typing import Any

from sweeps.digests import checksum
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.scheduling.average_over import averaged
from sweeps.scheduling.twins import TWINS_WITHIN, distance
from sweeps.spec.objectives import are_level, dominates
from sweeps.spec.reading.document import Document
from sweeps.spec.schema import SweepFile
from sweeps.spec.space.parameters import read_space

_FIRST_FRESH_SEED = 1_000_000


def rank_key(trial: Trial) -> tuple[Any, ...]:
    """Ties go by the further objectives, and then to the earlier trial."""
    further = trial.costs[1:] if trial.other_metrics else ()
    return *trial.objectives.rank(trial.status, trial.score, trial.breach), further, len(trial.id), trial.id


def pareto_front(trials: Iterable[Trial]) -> list[Trial]:
    """The completed trials within the limits that no other beats in every objective, the best by the first first."""
    costs = {trial: trial.costs for trial in trials if trial.status == "completed" and not trial.breach}
    front: list[Trial] = []
    for trial in sorted(costs, key=rank_key):
        if all(map(math.isfinite, costs[trial])) and not any(dominates(costs[each], costs[trial]) for each in front):
            front.append(trial)
    return front


def contenders(ranked: Sequence[Trial]) -> list[Trial]:
    """Those that can win: the completed trials, or the stopped ones if none completed."""
    scored = [trial for trial in ranked if trial.finished and trial.score is not None and not trial.breach]
    return [trial for trial in scored if trial.status == scored[0].status]


def finalists(record: Record, ranked: Sequence[Trial], file: SweepFile) -> list[Trial]:
    """The best trials that are not twins of a better one, and the baseline. A twin that has reruns stays one."""
    assert file.confirm
    space = read_space(Document(record.launches[-1].sweep, "the record"), record.launches[-1].sweep["parameters"], None)
    rerun = {trial.confirms for trial in record.trials.values() if not trial.counts}

    def best(despite_twins: Container[str | None]) -> list[Trial]:
        found: list[Trial] = []
        for trial in contenders(ranked):
            if len(found) == top:
                break
            distances = [distance(space, trial.parameters, better.parameters) for better in found]
            if min(distances, default=math.inf) > (0 if trial.id in despite_twins else TWINS_WITHIN):
                found.append(trial)
        return found

    # The baseline has reruns anyway. As a twin it takes a place only if it did so when the reruns were chosen.
    top, baselines = file.confirm.top, {trial.id for trial in ranked if trial.is_baseline}
    choices = best(rerun - baselines), best(rerun)
    chosen = next((each for each in choices if all(trial.id in rerun for trial in each)), choices[0])
    baseline = [each for each in ranked if each.is_baseline and each.status == "completed" and each not in chosen]
    return chosen + baseline * bool(chosen)


def fresh_seeds(trials: Iterable[Trial], file: SweepFile) -> range:
    """The same for every finalist, and used by no trial of the search."""
    used = [*(trial.settings["seed"] for trial in trials), *file.average_over.get("seed", ())]
    first = _FIRST_FRESH_SEED + max((each for each in used if type(each) is int), default=0)
    return range(first, first + (file.confirm.seeds if file.confirm else 0))


def rerun_id(finalist: Trial, seed: int) -> str:
    return f"{finalist.id}-seed{seed}"


def refit_id(winner: Trial, file: SweepFile) -> str:
    """It changes with all that the refit depends on, beside the winner's settings."""
    assert file.refit and winner.scoring_epoch
    about = [
        file.refit.model_dump(),
        winner.scoring_epoch.number,
        file.metric.name,
        file.metric.goal,
        file.metric.summary,
    ]
    return f"{winner.id}-refit-{checksum(json.dumps(about, sort_keys=True).encode())[:6]}"


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean. NaN for fewer than two values."""
    from scipy.special import stdtrit

    if len(values) < 2 or not all(map(math.isfinite, values)):
        return math.nan, math.nan
    spread = 4 * stdev(value / 4 for value in values)  # which cannot overflow
    margin = float(stdtrit(len(values) - 1, 0.975)) * spread / math.sqrt(len(values))
    return mean(values) - margin, mean(values) + margin


def _began_alike(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """With the same weights and the same first gradient, but for a GPU's jitter. With no optimizer, the same seeds."""
    if "start" not in first or "start" not in second:
        return bool(first.get("own_seeds")) and first["own_seeds"] == second.get("own_seeds")
    (weights, draws), (other_weights, other_draws) = first["start"], second["start"]
    are_sizes = isinstance(draws, float) and isinstance(other_draws, float)
    return bool(
        weights == other_weights
        and (math.isclose(draws, other_draws, rel_tol=1e-4) if are_sizes else draws == other_draws)
    )


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    reruns: dict[int, Trial]
    """The finalist's runs on fresh seeds, by seed."""

    @property
    def scores(self) -> dict[int, float]:
        return {seed: rerun.score for seed, rerun in self.reruns.items() if rerun.score is not None}

    @property
    def broken(self) -> int:
        """The reruns that diverged or raised. One that was lost, or ran out of memory or time, says nothing."""
        own = (
            rerun.status == "diverged" or rerun.ending.get("reason") in ("error", "contract")
            for rerun in self.reruns.values()
        )
        return sum(own)

    @property
    def missing(self) -> int:
        return len(self.reruns) - len(self.scores) - self.broken

    @property
    def mean(self) -> float:
        return mean(self.scores.values()) if self.scores else math.nan

    @property
    def ignores_seed(self) -> bool:
        """Whether its runs all began alike or gave the very same curve, and so show nothing about luck."""
        runs = [self.reruns[seed] for seed in self.scores]
        runs += [self.trial] * (len(runs) == 1)
        curves = {tuple(epoch.metrics.get(run.metric.name) for epoch in run.epochs) for run in runs}
        return len(runs) > 1 and (len(curves) == 1 or all(_began_alike(run.facts, runs[0].facts) for run in runs))

    @property
    def interval(self) -> tuple[float, float]:
        return interval([] if self.ignores_seed else list(self.scores.values()))

    def gaps_to(self, other: "Finalist") -> list[float]:
        """Half of how much worse it is, on each seed that both have."""
        theirs, badness = other.scores, self.trial.objectives.badness
        return [badness(score / 2 - theirs[seed] / 2) for seed, score in self.scores.items() if seed in theirs]

    def tied_with(self, other: "Finalist") -> bool:
        """Whether the reruns leave open which is better: the 95% interval of their differences holds 0."""
        if self.broken != other.broken:
            return False
        if are_level(self.mean, other.mean):
            return True
        low, high = interval([] if self.ignores_seed and other.ignores_seed else self.gaps_to(other))
        return not (low > 0 or high < 0)


@dataclass(frozen=True)
class Standings:
    ranked: list[Trial]
    """The search's trials, the winner first."""
    winner: Trial | None
    finalists: list[Finalist]
    """The winner first. Empty without `confirm`, and until every rerun has ended."""
    front: list[Trial]
    """The Pareto front. Empty with one objective."""
    refit: Trial | None
    """The winner's, once it has begun."""

    @classmethod
    def of(cls, record: Record, file: SweepFile) -> "Standings":
        ranked = sorted((averaged(each, record, file) for each in record.members.values()), key=rank_key)
        confirmed = _confirmed(record, ranked, file) if file.confirm else []
        leaders = {each.trial.id: each.trial for each in confirmed if not each.trial.breach}
        last = max((ranked.index(each) for each in leaders.values() if not each.is_baseline), default=len(ranked))
        for baseline in (each for each in ranked[last:] if each.is_baseline and each in list(leaders.values())[1:]):
            del leaders[baseline.id]  # it had reruns only for comparison, and keeps its place by score
        ranked = [*leaders.values(), *(trial for trial in ranked if trial.id not in leaders)]
        winner = ranked[0] if contenders(ranked[:1]) else None
        refit = record.trials.get(refit_id(winner, file)) if winner and file.refit else None
        return cls(ranked, winner, confirmed, pareto_front(ranked) if file.metrics else [], refit)


def _confirmed(record: Record, ranked: list[Trial], file: SweepFile) -> list[Finalist]:
    assert file.confirm
    seeds, found = fresh_seeds(ranked, file), []
    for trial in finalists(record, ranked, file):
        reruns = {
            seed: averaged(each, record, file) for seed in seeds if (each := record.trials.get(rerun_id(trial, seed)))
        }
        if sum(rerun.finished for rerun in reruns.values()) < len(seeds):
            return []
        found.append(Finalist(trial, reruns))
    # Settings that diverge on some seeds do not hold up, whatever they score on the others.
    found.sort(key=_unsoundness)
    return [finalist for _, level in groupby(found, _unsoundness) for finalist in _by_reruns(list(level))]


def _unsoundness(finalist: Finalist) -> tuple[bool, int]:
    return bool(finalist.trial.breach), finalist.broken


def _by_reruns(found: list[Finalist]) -> list[Finalist]:
    """By how many others beat each on the seeds that both have. One with no score keeps its place from the search."""
    scored = [finalist for finalist in found if finalist.scores]
    ordered = iter(sorted(scored, key=lambda own: sum(mean(own.gaps_to(other) or [0]) > 0 for other in scored)))
    return [next(ordered) if finalist.scores else finalist for finalist in found]
