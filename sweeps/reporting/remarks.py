"""What the winner's settings really did, and where time could be saved."""

import json

from sweeps.collectors.tables import workers_of
from sweeps.reporting.evidence import Evidence
from sweeps.wording import counted, duration

_WORTH_SAYING = 0.1  # of the trials' time


def remarks(evidence: Evidence) -> list[str]:
    winner, lines = evidence.standings.winner, []
    if winner and winner.settings["training"]["mixed_precision"] and "precision" in winner.facts:
        lines.append(f"Mixed precision ran as {winner.facts['precision']}.")
    if winner and "passes_skipped" in (last := winner.epochs[-1].metrics):
        errors = [epoch.metrics["prediction_error"] for epoch in winner.epochs if "prediction_error" in epoch.metrics]
        error = (
            f"; at corrections the prediction was off by {sum(errors) / len(errors):.0%} of the gradient"
            if errors
            else ""
        )
        lines.append(f"Phase training skipped {last['passes_skipped']:.0%} of the passes{error}.")
    if winner and (origin := winner.facts.get("origin")):
        lines.append(f"{evidence.metric.name} was read from {origin}. sweeps.report --trial shows each value's place.")
    if winner and (beside := winner.facts.get("beside_weights")):
        lines.append(
            f"best.pt is a state_dict, and lacks the values that training gave {beside}. "
            "load_model() restores them, or warns where it cannot."
        )
    if seconds := _seconds_that_sharing_would_save(evidence):
        lines.append(
            f"Trials spent {duration(seconds)} on examples that others may have prepared already. If the examples "
            "depend only on load_data's arguments, training.share_data: true saves most of that."
        )
    slow = evidence.results.straggler
    if slow is not None and slow["extra_secs"] > 0.01 * evidence.results.time.sum():
        lines.append(
            f"The straggler is rank {slow['rank']} on {slow['node']}: slowest in {counted(slow['trials'], 'trial')}, "
            f"by {duration(slow['extra_secs'])} in all."
        )
    return lines


def _seconds_that_sharing_would_save(evidence: Evidence) -> float:
    """Counts the data time of trials that were first with their model's arguments, and not with their data's."""
    data, scopes, seconds, whole = set[str](), set[str](), 0.0, 0.0
    for trial in evidence.record.members.values():
        arguments, whole = trial.settings["arguments"], whole + trial.seconds
        given = [
            json.dumps(arguments.get(name), sort_keys=True) for name in ("load_data", "build_model", "compute_loss")
        ]
        if trial.facts.get("gave_examples") and trial.settings["training"]["share_data"] == "auto":
            if given[0] in data and str(given) not in scopes:
                seconds += max((worker.data_secs for worker in workers_of(trial)), default=0)
            data.add(given[0])
            scopes.add(str(given))
    return seconds if seconds > _WORTH_SAYING * whole else 0.0
