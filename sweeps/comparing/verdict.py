"""Which of several sweeps is best, and how sure that is."""

import math
from dataclasses import dataclass
from statistics import mean, variance

import scipy  # which imports each of its parts on first use

from sweeps.comparing import Sweeps
from sweeps.comparing.differences import changes_of_data
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.plots.costs import improvements
from sweeps.spec.objectives import are_level
from sweeps.wording import counted, duration, number, settings_text


@dataclass(frozen=True)
class Verdict:
    best: str | None
    sentences: list[str]
    order: list[str]


def has_one_metric(sweeps: Sweeps) -> bool:
    return len({(each.metric.name, each.metric.goal) for each in sweeps.values()}) == 1


def _fresh_scores(evidence: Evidence) -> list[float]:
    """Its winner's, where they show anything about luck."""
    finalists = evidence.standings.finalists
    scores = list(finalists[0].scores.values()) if finalists and not finalists[0].ignores_seed else []
    return scores if len(scores) > 1 else []


def _may_be_luck(first: list[float], second: list[float]) -> bool:
    """By Welch's test, since the sweeps need not have had the same seeds."""
    parts = [(variance(each) / len(each), len(each) - 1) for each in (first, second)]
    if not (total := sum(part for part, _ in parts)):
        return False
    freedom = 1 / sum((part / total) ** 2 / count for part, count in parts)
    return bool(abs(mean(first) - mean(second)) <= scipy.special.stdtrit(freedom, 0.975) * math.sqrt(total))


def judge(sweeps: Sweeps) -> Verdict:
    if not has_one_metric(sweeps):
        goals = "; ".join(f"{name} {each.metric.goal}s {each.metric.name}" for name, each in sweeps.items())
        return Verdict(None, ["These sweeps cannot be ranked, since their metrics differ.", f"{goals}."], list(sweeps))
    leaders = {name: each.standings.winner for name, each in sweeps.items()}
    scores = {name: trial.score for name, trial in leaders.items() if trial and trial.score is not None}
    unscored = [name for name in sweeps if name not in scores]
    if not scores:
        return Verdict(None, ["No sweep has a finished trial with a score."], unscored)
    fresh = {name: _fresh_scores(sweeps[name]) for name in scores}
    if is_confirmed := all(fresh.values()):
        scores = {name: mean(own) for name, own in fresh.items()}
    objectives = next(iter(sweeps.values())).objectives
    best, *others = sorted(scores, key=lambda name: objectives.badness(scores[name]))
    score = f"{objectives.metric.name} {number(scores[best])}" + " on fresh seeds" * is_confirmed
    if level := [name for name in others if are_level(scores[name], scores[best])]:
        lines = [f"No sweep is best: {', '.join([best, *level])} are level, with {score}."]
    elif others:
        gap = f"It is {number(abs(scores[others[0]] - scores[best]))} better than {others[0]}."
        lines = [f"Best: {best}, with {score}.", gap]
        if not is_confirmed:
            lines += [
                "That compares the luckiest trial of each, and may be chance. Set confirm to true in all to tell."
            ]
        elif tied := [name for name in others if _may_be_luck(fresh[best], fresh[name])]:
            lines += [f"On those seeds it cannot be told apart from {', '.join(tied)}."]
        else:
            lines += ["On those seeds it is clearly better than each of the others."]
    else:
        lines = [f"Only {best} has a score, with {score}."]
    lines[1:1] = _doubts(sweeps)
    lines += [f"{name} has no finished trial with a score." for name in unscored]
    return Verdict(None if level else best, lines, [best, *others, *unscored])


def _doubts(sweeps: Sweeps) -> list[str]:
    lines = []
    if changes := changes_of_data(sweeps):
        named = ", ".join(changes[:3]) + f" and {len(changes) - 3:,} more" * (len(changes) > 3)
        lines.append(
            f"Their data differ ({named}), so their scores cannot be compared unless they were scored on the same."
        )
    if len({(each.metric.summary, each.metric.window, repr(each.file.average_over)) for each in sweeps.values()}) > 1:
        lines.append("They differ in metric.summary, metric.window or average_over, so their scores are not alike.")
    for name, each in sweeps.items():
        if not each.finished:
            lines.append(f"{name} {'is still running' if each.record.is_live else 'has not finished'}.")
        if each.standings.winner and not each.winner:
            lines.append(f"{name} has no winner of its own, and is given by its first trial.")
    return lines


def overview(sweeps: Sweeps, order: list[str]) -> list[list[str]]:
    """A header, and a row for each sweep."""
    is_confirmed = any(map(_fresh_scores, sweeps.values()))
    rows = [["sweep", "score", *["on fresh seeds"] * is_confirmed, "cost", "winner"]]
    for name in order:
        evidence, fresh = sweeps[name], _fresh_scores(sweeps[name])
        first, winner = evidence.standings.winner, evidence.winner
        cost = f"{counted(len(evidence.standings.ranked), 'trial')}, {duration(improvements(evidence)[0])}"
        about = f"{winner.id} {settings_text(winner.parameters, evidence.tuned_names)}".strip() if winner else "none"
        confirmed = [number(mean(fresh) if fresh else None)] * is_confirmed
        rows.append([name, number(first.score if first else None), *confirmed, cost, about])
    return rows
