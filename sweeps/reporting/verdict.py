"""The winner, and how sure that is, in sentences that the terminal and the page share."""

from collections import Counter

from sweeps.reporting.baseline import against_baseline
from sweeps.reporting.evidence import Evidence
from sweeps.scheduling.standings import Finalist
from sweeps.wording import counted, duration, number, settings_text


def tally(evidence: Evidence) -> str:
    ranked = evidence.standings.ranked
    statuses = ", ".join(f"{count:,} {status}" for status, count in Counter(map(evidence.status, ranked)).items())
    runs = [
        trial for trial in evidence.record.trials.values() if (trial.confirms or trial.id) in evidence.record.members
    ]
    epochs = counted(round(sum(run.epochs_run for run in runs if run.counts)), "epoch")
    reruns = round(sum(run.epochs_run for run in runs if not run.counts))
    trials = counted(len(ranked), "trial") + (f" ({statuses})" if ranked else "")
    epochs += f" and {reruns:,} more in reruns" * bool(reruns)
    text = f"{trials}, {epochs}, {duration(evidence.results.time.sum())}."
    return (
        text
        if evidence.finished
        else f"{text} The sweep {'is running' if evidence.record.is_live else 'has not finished'}."
    )


def order(evidence: Evidence) -> str:
    """What the ranking goes by."""
    ranked, metric = evidence.standings.ranked, evidence.metric
    statuses = {trial.status for trial in ranked if trial.score is not None}
    rules = [
        f"Ranked by the {metric.summary} {metric.name}, "
        f"{'highest' if evidence.objectives.maximize else 'lowest'} first."
    ]
    rules += ["The finalists lead, in the order of their means on fresh seeds."] * bool(evidence.standings.finalists)
    rules += ["Completed trials come before the others."] * ("completed" in statuses and len(statuses) > 1)
    rules += ["Those that break require come after those that meet it."] * any(trial.breach for trial in ranked)
    rules += ["Those with no score come last."] * any(trial.score is None for trial in ranked)
    return " ".join(rules)


def headline(evidence: Evidence) -> str:
    winner = evidence.standings.winner
    if winner is None or winner.scoring_epoch is None:
        return f"No winner: no {'trial meets `require`' if nearest_miss(evidence) else 'finished trial has a score'}."
    settings = settings_text(winner.parameters, evidence.swept_names)
    score = f"{evidence.metric.name} {number(winner.score)} at epoch {winner.epoch_at(winner.scoring_epoch.number):g}"
    return f"{'Winner' if evidence.finished else 'Leading'}: {winner.id}, {score}" + (
        f", with {settings}" if settings else ""
    )


def nearest_miss(evidence: Evidence) -> str | None:
    """Names the nearest trial, where trials have scores and none meets `require`."""
    nearest = evidence.scored[0] if evidence.scored else None
    if nearest is None or nearest.scoring_epoch is None or not nearest.breach:
        return None
    metrics = nearest.limited_metrics
    broken = (limit for limit in nearest.limits if not limit.holds(metrics))
    misses = " and ".join(f"{each.name} {number(metrics.get(each.name))} for `{each.text}`" for each in broken)
    settings = settings_text(nearest.parameters, evidence.swept_names)
    return f"No trial meets `require`. The nearest is {nearest.id}{f' ({settings})' * bool(settings)}, with {misses}."


def certainty(evidence: Evidence) -> list[str]:
    winner, finalists = evidence.standings.winner, evidence.standings.finalists
    if winner is None:
        return [nearest.partition(". ")[2]] if (nearest := nearest_miss(evidence)) else []
    lines = []
    if winner.scoring_epoch:
        others = {name: value for name, value in winner.scoring_epoch.metrics.items() if name.startswith("val_")}
        others.pop(evidence.metric.name, None)
        if metrics := others | (winner.test or {}):
            lines.append(
                "It also scored " + ", ".join(f"{name} {number(value)}" for name, value in metrics.items()) + "."
            )
    if winner.status == "stopped":
        none = "No trial that meets `require`" if evidence.file.require else "No trial"
        lines.append(f"{none} completed, so this is the best of those that were stopped.")
    runs = len(evidence.file.runs) if winner.status == "completed" else 1
    if runs > 1:
        over = " and ".join(evidence.file.average_over)
        lines.append(f"Its figures are means of {runs} runs, over {over}. Its epoch, weights and test are the first's.")
    if ahead := [
        trial
        for trial in evidence.scored
        if trial.meets_limits is False and evidence.badness(trial) < evidence.badness(winner)
    ]:
        lines.append(f"{counted(len(ahead), 'trial')} scored better, but broke `require`.")
    lines += against_baseline(evidence)
    if not finalists:
        pending = (
            "Its reruns have not all ended."
            if evidence.file.confirm
            else "Set confirm to true to tell luck from merit."
        )
        seeds = len(evidence.file.average_over.get("seed", [0])) if runs > 1 else 1
        return [*lines, f"That is the score of {'one seed' if seeds == 1 else 'the seeds that chose it'}. {pending}"]
    lines += _own_reruns(finalists[0]) + _rivals(
        finalists[0], [finalist for finalist in finalists[1:] if not finalist.trial.is_baseline]
    )
    if (
        lucky := min((finalist.trial for finalist in finalists if not finalist.trial.breach), key=evidence.badness)
    ) is not winner:
        lines.append(f"{lucky.id} led on its first seed, with {number(lucky.score)}, but not on the fresh ones.")
    if missing := [f"{each.missing} of {each.trial.id}" for each in finalists if each.missing]:
        lines.append(
            f"Reruns are missing ({', '.join(missing)}), so finalists are compared on the seeds that both have. "
            "--retry-failed trains them again."
        )
    return lines


def _own_reruns(best: Finalist) -> list[str]:
    if not best.scores:
        return ["It gave no score on any fresh seed: do not rely on this winner."]
    if best.ignores_seed:
        return [
            "The seed had no effect: its reruns gave the very same curve, so they cannot tell luck from merit. "
            "If the task sets a seed of its own, have it take `seed`; in a command, that is ${seed}."
        ]
    low, high = best.interval
    spread = f" (95% interval {number(low)} to {number(high)})" if len(best.scores) > 1 else ""
    lines = [f"Retrained on {counted(len(best.scores), 'fresh seed')}, its mean is {number(best.mean)}{spread}."]
    if outside := sum(bool(best.reruns[seed].breach) for seed in best.scores):
        lines.append(f"It broke `require` on {outside} of them.")
    return lines + [f"It diverged or failed on {counted(best.broken, 'other seed')}."] * bool(best.broken)


def _rivals(best: Finalist, others: list[Finalist]) -> list[str]:
    sentences: dict[str, list[str]] = {}
    for each in others:
        if each.broken > best.broken:
            sentence = "It ranks above {}, which diverged or failed on more seeds."
        elif best.ignores_seed and each.ignores_seed:
            continue
        elif len(each.gaps_to(best)) < 2:
            sentence = "Too few seeds to tell it from {}: that takes two or more."
        else:
            sentence = "It cannot be told apart from {}." if each.tied_with(best) else "It is clearly better than {}."
        sentences.setdefault(sentence, []).append(each.trial.id)
    return [sentence.format(", ".join(names)) for sentence, names in sentences.items()]


def remarks(evidence: Evidence) -> list[str]:
    """What the winner's settings really did."""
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
    slow = evidence.results.straggler
    if slow is not None and slow["extra_secs"] > 0.01 * evidence.results.time.sum():
        lines.append(
            f"The straggler is rank {slow['rank']} on {slow['node']}: slowest in {counted(slow['trials'], 'trial')}, "
            f"by {duration(slow['extra_secs'])} in all."
        )
    return lines


def first_errors(evidence: Evidence, most: int) -> list[tuple[str, str]]:
    """For each kind of failure, who had it and the user's own traceback."""
    kinds: dict[str, list[str]] = {}
    texts: dict[str, str] = {}
    for trial in sorted(evidence.standings.ranked, key=lambda each: each.ending.get("reason") != "error"):
        if trial.status in ("failed", "out_of_memory"):
            kind = trial.ending.get("origin") or trial.status
            kinds.setdefault(kind, []).append(trial.id)
            texts.setdefault(kind, trial.ending.get("traceback") or trial.ending["error"])
    return [
        (f"{names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''} failed", texts[kind])
        for kind, names in list(kinds.items())[:most]
    ]
