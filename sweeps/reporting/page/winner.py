"""The table at the top of the page: the winner's settings and scores, beside the baseline's."""

from dataclasses import dataclass

from sweeps.record.trial import Trial
from sweeps.reporting.baseline import baseline_of, gain_over_baseline
from sweeps.reporting.evidence import Evidence
from sweeps.wording import counted, number, value_text


@dataclass(frozen=True)
class WinnerTable:
    header: list[str]
    scores: list[list[str]]
    settings: list[list[str]]
    gain: str


def winner_table(evidence: Evidence) -> WinnerTable | None:
    if (winner := evidence.winner) is None:
        return None
    baseline, name = baseline_of(evidence), evidence.metric.name
    trials = [winner, *([baseline] if baseline and baseline is not winner else [])]
    metrics = [evidence.scoring_metrics(trial) for trial in trials]
    wanted = [
        name,
        *evidence.objectives.further_names,
        *(each for each in metrics[0] if each.startswith(("val_", "test_"))),
    ]
    scores = [[each, *(number(own.get(each)) for own in metrics)] for each in dict.fromkeys(wanted)]
    if means := {finalist.trial: finalist.mean for finalist in evidence.standings.finalists}:
        scores.insert(1, [f"{name} on fresh seeds", *(number(means.get(trial)) for trial in trials)])
    scores.append(["scored at", *map(_scored_at, trials)])
    settings = [
        [each, *(value_text(trial.parameters[each]) if each in trial.parameters else "-" for trial in trials)]
        for each in evidence.tuned_names
        if any(each in trial.parameters for trial in trials)
    ]
    words = ""
    if gain := gain_over_baseline(evidence):
        words = (
            f"{gain.words} on {counted(gain.seeds, 'fresh seed')}{gain.interval_words}" if gain.seeds else gain.words
        )
    return WinnerTable([f"{trial.id}{' (baseline)' * trial.is_baseline}" for trial in trials], scores, settings, words)


def _scored_at(trial: Trial) -> str:
    return trial.moment_of(trial.scoring_epoch) if trial.scoring_epoch and trial.score is not None else "-"
