"""How far a running sweep has come, as its record shows it."""

import math

from sweeps.reporting.evidence import Evidence
from sweeps.wording import duration


def outlook(evidence: Evidence) -> str:
    """Empty unless the sweep is running."""
    launch, ranked = evidence.record.launches[-1], evidence.standings.ranked
    if not (evidence.record.is_live and launch.planned):
        return ""
    ended = sum(trial.finished for trial in ranked)
    text = f"{ended:,} of {launch.planned:,} trials have ended."
    left = _seconds_left(evidence, launch.planned)
    return f"{text} The search has about {duration(left)} left." if 0 < left < math.inf else text


def _seconds_left(evidence: Evidence, planned: int) -> float:
    """At this launch's pace, unless a budget ends it sooner."""
    record, file, ranked = evidence.record, evidence.file, evidence.standings.ranked
    launch, spent = record.launches[-1], sum(trial.epochs_spent for trial in ranked)
    done = {
        trial: 1 if trial.finished else trial.epochs_run / (evidence.planned_epochs(trial) or math.inf)
        for trial in ranked
    }
    recent = [trial for trial in ranked if trial.attempts and trial.attempts[-1].launch == launch.number]
    estimates = [(file.time_budget or math.inf) - sum(each.search_seconds for each in record.launches)]
    if trials := sum(done[trial] for trial in recent):
        estimates.append((planned - sum(done.values())) * launch.search_seconds / trials)
    if file.epoch_budget and (epochs := sum(trial.epochs_spent for trial in recent)):
        estimates.append((file.epoch_budget - spent) * launch.search_seconds / epochs)
    return min(estimates)
