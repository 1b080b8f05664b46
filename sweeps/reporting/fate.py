"""Why a trial ended as it did, in a sentence."""

from sweeps.record.trial import BUDGETS, MACHINES_FAULTS, STEERED, Trial
from sweeps.reporting.evidence import Evidence
from sweeps.wording import counted, duration, number


def fate(evidence: Evidence, trial: Trial) -> str:
    limits = " and ".join(
        f"`{limit.text}` with {number(trial.compared_metrics.get(limit.name))}" for limit in trial.broken_limits
    )
    return _ending(evidence, trial) + f" It breaks {limits}, and so cannot win." * (trial.meets_limits is False)


def _ending(evidence: Evidence, trial: Trial) -> str:
    reason, error = trial.ending.get("reason"), trial.ending.get("error", "").partition("\n")[0].rstrip(".")
    planned = None if trial.metric.step else evidence.planned_epochs(trial)
    when = "before its first report"
    if trial.epochs:
        when = f"after {trial.moment_of(trial.epochs[-1])}" + f" of {planned}" * bool(planned)
    if not trial.finished:
        return (
            "It is running." if evidence.status(trial) == "running" else f"It was interrupted {when}, and will go on."
        )
    if trial.status == "completed":
        is_early = planned and trial.epochs_run < planned
        ended = f"It ran out of patience {when}" if is_early else "It trained to its end"
        place = evidence.places.get(trial.id)
        return ended + f", and is number {place} of {len(evidence.places):,} in the ranking" * bool(place) + "."
    if reason == STEERED:
        return f"You stopped it {when}."
    if reason in BUDGETS:
        return f"It was stopped {when}, when the {reason} was spent."
    if trial.status == "stopped":
        return _at_rung(evidence, trial, when)
    if reason == "timeout" and trial.ending.get("timeout"):
        return f"It reached trial_timeout, {duration(trial.ending['timeout'])}, {when}."
    how = {"diverged": "diverged", "out_of_memory": "ran out of memory"}.get(trial.status, "failed")
    retry = " That was the machine's fault, so the next launch tries it again." * (reason in MACHINES_FAULTS)
    return f"It {how} {when}{f': {error}' * bool(error)}.{retry}"


def _at_rung(evidence: Evidence, trial: Trial, when: str) -> str:
    verb = "is paused" if evidence.status(trial) == "paused" else "was stopped"
    if not (stood := evidence.launch.places.get(trial.id)):  # which is recorded when a launch ends
        return f"It {verb} at a rung, {when}, with {evidence.metric.name} {number(trial.score)}."
    own, best = (number(None if cost is None else evidence.objectives.badness(cost)) for cost in stood["costs"])
    name, others = (
        evidence.metric.name,
        counted(stood["of"], "trial") + " that were still warming up" * stood["warming"],
    )
    text = (
        f"It {verb} at rung {stood['rung']}, {when}. With {name} {own} it was number {stood['place']} of {others} there"
    )
    text += f", where {stood['leader']} led with {best}." if stood["leader"] != trial.id else "."
    if trial.paused and stood["place"] <= stood["of"] / 3:
        text += " The search had no turn left for it, or expected more of others."
    return text
