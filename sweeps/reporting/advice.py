"""Plain rules that say what to try next. docs/reference/results.md states each one's threshold."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence, is_logarithmic, is_numeric, position
from sweeps.reporting.failing import failing_regions
from sweeps.reporting.importance import is_unseen
from sweeps.reporting.widening import widened
from sweeps.spec.distributions import Around, Choice, Distribution, Range, is_number
from sweeps.spec.length import named_length
from sweeps.spec.space.search_space import Parameter
from sweeps.spec.space.values import RESOURCE_NAMES, meaning
from sweeps.wording import counted, duration, settings_text, value_text

_EDGE_SHARE = 0.1
_LEADERS = 5
_LUCK = re.compile(r"(^|[._-])(seed|random[_-]state|k?fold)([_-]?(id|idx|index|no|num|number))?$", re.IGNORECASE)
_MOST_AVERAGED = 10
_FAILURES = {"diverged": "diverged", "out_of_memory": "ran out of memory"}
_FEWEST_FOR_NO_DIFFERENCE = 12
_NO_DIFFERENCE_SHARE = 0.05


@dataclass(frozen=True)
class Advice:
    rule: str
    text: str
    parameters: tuple[Parameter, ...] = ()
    """What next.yaml adds or replaces. A fixed setting becomes a parameter that keeps its old value, so that the
    trials so far still fit."""
    keys: dict[str, Any] = field(default_factory=dict)
    averaged: dict[str, list[Any]] = field(default_factory=dict)
    """The parameters that next.yaml moves to average_over."""


def advise(evidence: Evidence) -> list[Advice]:
    if not evidence.finished:
        return []
    avoided = list(_to_avoid(evidence))
    narrowed = {parameter.name for advice in avoided for parameter in advice.parameters}
    others = (each for each in _about_the_winner(evidence) if not narrowed & {own.name for own in each.parameters})
    return [*avoided, *others]


def _to_avoid(evidence: Evidence) -> Iterator[Advice]:
    """Each piece narrows what the one before has left."""
    conditions = {name for parameter in evidence.space.parameters.values() for name in parameter.when}
    left = {each.name: each.distribution for each in evidence.space.swept}
    for region in failing_regions(evidence):
        name, first = region.parameter.name, region.trials[0]
        narrow = None if name in conditions else region.left_out_of(left[name])
        left[name] = narrow or left[name]
        ways = " or ".join(sorted({_FAILURES.get(trial.status, "failed") for trial in region.trials}))
        text = f"Avoid {region.words}: all {len(region.trials)} such trials {ways}, as {first.id} did."
        yield Advice("avoid", text, (replace(region.parameter, distribution=narrow),) if narrow else ())


def _about_the_winner(evidence: Evidence) -> list[Advice]:
    if (winner := evidence.winner) is None or evidence.failed:
        return []
    if outside := [each for each in evidence.outside(winner) if each.name not in evidence.idle]:
        return [] if evidence.stopped_ahead else [*_beyond_the_ranges(winner, outside), *_tied(evidence)]
    idle = list(_no_difference(evidence, winner))
    unstable = list(_borders_on_divergence(evidence, winner))
    settled = {parameter.name for advice in idle for parameter in advice.parameters}
    return [
        *_swept_for_luck(evidence),
        *_at_the_edge(evidence, winner, settled),
        *_never_ending(evidence, winner, settled),
        *unstable,
        *_best_epoch(evidence, winner),
        *idle,
        *_tied(evidence),
        *_waiting(evidence, winner),
    ]


def _tuned(evidence: Evidence, winner: Trial) -> list[Parameter]:
    """The swept parameters of the winner, less seeds, folds and the resources, which nobody tunes for the score."""
    applying = (
        parameter for parameter in evidence.space.swept if parameter.name in winner.parameters.keys() - evidence.idle
    )
    return [each for each in applying if meaning(each.name) not in RESOURCE_NAMES and not _LUCK.search(each.name)]


def _swept_for_luck(evidence: Evidence) -> Iterator[Advice]:
    conditions = {name for parameter in evidence.space.parameters.values() for name in parameter.when}
    for each in evidence.space.swept:
        if _LUCK.search(each.name):
            distribution = each.distribution
            text = f"{each.name} is swept, so the winner may only have had the easiest one."
            movable = (
                distribution.size and distribution.size <= _MOST_AVERAGED and not (each.when or each.name in conditions)
            )
            moved = (
                {each.name: [distribution.nth(index) for index in range(distribution.size or 0)]}
                if movable and len(each.path) == 1
                else {}
            )
            constrained = any(each.name in constraint for constraint in evidence.file.constraints)
            yield Advice("average", f"{text} Move it to average_over.", averaged={} if constrained else moved)


def _beyond_the_ranges(baseline: Trial, outside: list[Parameter]) -> Iterator[Advice]:
    for each in outside:
        distribution, value = each.distribution, baseline.parameters[each.name]
        text = (
            f"Your baseline wins, and its {each.name}, {value_text(value)}, lies outside the range. Search around it."
        )
        wider: list[Distribution] = [Choice((*distribution.values, value))] if isinstance(distribution, Choice) else []
        if (
            isinstance(distribution, Range)
            and distribution.bounded
            and is_number(value)
            and not distribution.q
            and (value > 0 or distribution.family == "uniform")
        ):
            wider = [replace(distribution, low=min(distribution.low, value), high=max(distribution.high, value))]
        if not _LUCK.search(each.name):
            yield Advice("edge", text, tuple(replace(each, distribution=distribution) for distribution in wider))


def _at_the_edge(evidence: Evidence, winner: Trial, settled: set[str]) -> Iterator[Advice]:
    for each in _tuned(evidence, winner):
        distribution, value = each.distribution, winner.parameters[each.name]
        if (
            each.name in settled
            or not is_numeric(each)
            or (isinstance(distribution, Range) and not distribution.bounded)
        ):
            continue
        placed = evidence.placed(evidence.standings.ranked)
        tried = {trial.parameters[each.name] for trial in placed if each.name in trial.parameters}
        if len(tried) < 3:  # of two values, either is at an edge
            continue
        at, upward = position(each, value), position(each, value) > 0.5
        gap = 1 - at if upward else at
        outermost = value == (max(tried) if upward else min(tried))
        if isinstance(distribution, Choice) and gap > 0:
            continue
        if gap > (1.5 * _EDGE_SHARE if outermost else _EDGE_SHARE):
            continue
        bound = isinstance(distribution, Range) and is_logarithmic(each) and distribution.at(float(upward))
        if bound and not 0.5 < value / bound < 2:  # a tenth of several decades is no edge
            continue
        if (wider := widened(each, upward, winner.settings["training"]["epochs"])) and not is_unseen(evidence, each):
            ends = (min(wider.values), max(wider.values)) if isinstance(wider, Choice) else (wider.low, wider.high)
            text = (
                f"The best {each.name}, {value_text(value)}, is at the {'upper' if upward else 'lower'} edge "
                f"of its range. Try {'up' if upward else 'down'} to {value_text(ends[upward])}."
            )
            yield Advice("edge", text, (replace(each, distribution=wider),))


def _never_ending(evidence: Evidence, winner: Trial, settled: set[str]) -> Iterator[Advice]:
    """For `around`: the winner lies at a limit, or past the first look and at the far end of all that were tried."""
    for each in _tuned(evidence, winner):
        if not isinstance(around := each.distribution, Around) or each.name in settled:
            continue
        value, placed = winner.parameters[each.name], evidence.placed(evidence.scored)
        tried = sorted(position(each, trial.parameters[each.name]) for trial in placed if each.name in trial.parameters)
        upward, at = value > around.centre, position(each, value)
        furthest = max(at, tried[-1]) - at if upward else at - min(at, tried[0])
        if len(tried) < _LEADERS or value == around.centre or furthest > _EDGE_SHARE or is_unseen(evidence, each):
            continue
        best, way = f"The best {each.name}, {value_text(value)},", "larger" if upward else "smaller"
        if abs(around.reach[upward] - at) < _EDGE_SHARE / 2:
            if (limit := around.high if upward else around.low) != 0:
                text = f"{best} is at its `{'max' if upward else 'min'}`, {value_text(limit)}. Move that if you can."
                yield Advice("edge", text)
        elif not 0 <= at <= 1:
            text = f"{best} is about the {way.removesuffix('r')}st that gave a score, and {way} may be better still."
            yield Advice("unbounded", f"{text} Run more trials, or give it a `{'max' if upward else 'min'}`.")


def _neighbours(evidence: Evidence, winner: Trial) -> list[Trial]:
    """The trials at the next higher learning rate, or the nearest trials if the rate is not swept."""
    others = [trial for trial in evidence.placed(evidence.standings.ranked) if trial is not winner and trial.finished]
    rate = evidence.swept_numbers("learning_rate")

    def distance(trial: Trial) -> float:
        if rate and rate.name in winner.parameters:
            ahead = trial.parameters.get(rate.name, 0) - winner.parameters[rate.name]
            return ahead if ahead > 0 else math.inf
        shared = (each for each in _tuned(evidence, winner) if each.name in trial.parameters)
        gaps = (
            position(each, trial.parameters[each.name]) - position(each, winner.parameters[each.name])
            for each in shared
        )
        return round(math.hypot(*gaps), 9)

    nearest = min(map(distance, others), default=math.inf)
    return [trial for trial in others if distance(trial) == nearest < math.inf]


def _borders_on_divergence(evidence: Evidence, winner: Trial) -> Iterator[Advice]:
    diverged = next((trial for trial in _neighbours(evidence, winner) if trial.status == "diverged"), None)
    if diverged is None:
        return
    settings = settings_text(diverged.parameters, evidence.swept_names)
    text = f"The winner borders on divergence: {diverged.id} ({settings}) diverged."
    clipping = winner.settings["training"]["gradient_accumulation"]["clip_gradients"]
    if (
        not evidence.follows_training
        or clipping
        or evidence.parameter("clip_gradients")
        or evidence.parameter("max_gradient_norm")
    ):
        yield Advice("divergence", f"{text} Try a longer warm-up.")
    else:
        tried = Parameter("gradient_accumulation.clip_gradients", Choice((False, True)))
        yield Advice(
            "divergence", f"{text} Try gradient clipping or a longer warm-up.", (tried,) * _takes_new_parameters(winner)
        )


def _best_epoch(evidence: Evidence, winner: Trial) -> Iterator[Advice]:
    name, present = evidence.metric.name, evidence.parameter("epochs")
    if not evidence.follows_training:
        naming = (each for each in evidence.space.parameters.values() if named_length({each.name: 1}, None))
        present = next((each for each in naming if is_number(winner.parameters.get(each.name))), None)
    leaders = [trial for trial in evidence.scored if trial.status == "completed"][:_LEADERS]
    if not leaders or (present and present.swept) or any(len(trial.epochs) < 4 for trial in leaders):
        return
    if any(trial.epochs_run < trial.settings["training"]["epochs"] for trial in leaders) and evidence.follows_training:
        return  # patience has found the length

    def best(trial: Trial) -> int:
        values = {
            epoch.number: evidence.objectives.badness(epoch.metrics[name])
            for epoch in trial.epochs
            if math.isfinite(epoch.metrics.get(name, math.nan))
        }
        return min(values, key=values.__getitem__)

    # A loop of the task's own reports as often as it likes, so only a parameter tells its epochs.
    is_known = bool(evidence.follows_training or present)
    epochs = round(
        winner.parameters[present.name] if present and present.name in winner.parameters else winner.epochs_run
    )
    who = "The winner" if len(leaders) == 1 else f"Each of the best {len(leaders)} trials"
    if epochs > 1 and all(best(trial) <= max(1, 0.2 * len(trial.epochs)) for trial in leaders):
        rule, length = "early_best", epochs // 2
        how = f"{length} epochs" if is_known else "training half as long"
        text = f"{who} was at its best in the first epochs. Try {how}, or more regularisation."
    elif all(best(trial) > 0.9 * len(trial.epochs) for trial in leaders):
        rule, length = "late_best", 2 * epochs
        how = f"{length} epochs" if is_known else "training twice as long"
        text = f"{who} was still improving at its end. Try {how}."
    else:
        return
    lengths = Choice(tuple(sorted((epochs, length))))
    tried = replace(present, distribution=lengths) if present else Parameter("training.epochs", lengths)
    yield Advice(rule, text, (tried,) * (is_known and bool(present or _takes_new_parameters(winner))))


def _takes_new_parameters(winner: Trial) -> bool:
    """A function with `**kwargs` would get a training setting that became a parameter, and may not expect it."""
    return not winner.facts.get("has_kwargs")


def _no_difference(evidence: Evidence, winner: Trial) -> Iterator[Advice]:
    """Compares the best score of each value, or each third of a range, so that the other parameters are tuned away."""
    conditions = {name for parameter in evidence.space.parameters.values() for name in parameter.when}
    for each in _tuned(evidence, winner):
        distribution = each.distribution
        trials = [trial for trial in evidence.placed(evidence.scored) if each.name in trial.parameters]
        if evidence.objectives.further_names:  # it may matter to those
            return
        if len(trials) < _FEWEST_FOR_NO_DIFFERENCE or each.name in conditions:
            continue
        count = (
            distribution.size
            if isinstance(distribution, Choice) and (distribution.size <= 4 or not is_numeric(each))
            else min(distribution.size or 3, 3)
        )
        groups = defaultdict(list)
        for trial in trials:
            third = int(position(each, trial.parameters[each.name]) * count)
            groups[min(max(third, 0), count - 1)].append(evidence.badness(trial))
        bests = [min(group) for group in groups.values()]
        spread = median(map(evidence.badness, trials)) - min(bests)
        if (
            len(groups) == count
            and min(map(len, groups.values())) >= 2
            and max(bests) - min(bests) <= _NO_DIFFERENCE_SHARE * spread
        ):
            value = winner.parameters[each.name]
            text = f"{each.name} makes no difference to the best score. Fix it at {value_text(value)}."
            yield Advice("no_difference", text, (replace(each, distribution=Choice((value,))),))


def _tied(evidence: Evidence) -> Iterator[Advice]:
    finalists, confirm = evidence.standings.finalists, evidence.file.confirm
    tied = [each.trial for each in finalists if each.tied_with(finalists[0]) and not each.trial.breach]
    if confirm and len(tied) > 1 and not finalists[0].ignores_seed:
        seeds = min(2 * confirm.seeds, 100)
        text = f"The finalists {', '.join(each.id for each in tied)} are tied on {counted(confirm.seeds, 'seed')}."
        quickest = min(tied, key=lambda each: each.seconds)
        if max(each.seconds for each in tied) > 1.2 * quickest.seconds + 1:
            text += f" Take the quickest to train, {quickest.id} ({duration(quickest.seconds)}), or confirm on {seeds}."
        else:
            text += f" Take any of them, or confirm on {seeds}."
        yield Advice("tied", text, keys={"confirm": {"top": confirm.top, "seeds": seeds}})


def _waiting(evidence: Evidence, winner: Trial) -> Iterator[Advice]:
    workers = evidence.results.workers
    teams = workers[workers.duplicated("trial_id", keep=False)]
    clocks = ["compute_secs", "data_secs", "sync_secs", "checkpoint_secs"]
    if len(teams) and (share := teams["sync_secs"].sum() / teams[clocks].sum().sum()) > 0.5:
        size, text = winner.resources[0], f"The workers wait for each other {share:.0%} of the time."
        fewer = (Parameter("resources.workers", Choice((size // 2, size))),)
        changeable = size > 1 and not evidence.parameter("resources.workers")
        yield Advice("waiting", f"{text} Try fewer workers per trial, or larger batches.", fewer if changeable else ())
    elif len(workers) and (share := workers["data_secs"].sum() / workers[clocks].sum().sum()) > 0.5:
        text = f"The workers wait for data {share:.0%} of the time. Prepare it once in load_data, or raise num_workers."
        yield Advice("waiting", text)
