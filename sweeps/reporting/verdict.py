"""The winner, and how sure that is, in sentences that the terminal and the page share."""

from collections import Counter
from collections.abc import Iterator

from sweeps.record.trial import BUDGETS
from sweeps.reporting.baseline import against_baseline
from sweeps.reporting.evidence import Evidence
from sweeps.scheduling.standings import Finalist, contenders
from sweeps.spec.objectives import are_level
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


def goal(evidence: Evidence) -> str:
    metric = evidence.metric
    return (
        f"Ranked by the {metric.summary} {metric.name}{f' over {metric.window} reports' * bool(metric.window)}, "
        f"{'highest' if evidence.objectives.maximize else 'lowest'} first."
    )


def order(evidence: Evidence) -> str:
    """What the ranking goes by."""
    ranked, rules = evidence.standings.ranked, [goal(evidence)]
    statuses = {trial.status for trial in ranked if trial.score is not None}
    if evidence.file.average_over:
        rules += ["A completed trial's metrics are the means of its runs, and its epochs and time are the first run's."]
    rules += ["The finalists lead, in the order of their means on fresh seeds."] * bool(evidence.standings.finalists)
    rules += ["Completed trials come before the others."] * ("completed" in statuses and len(statuses) > 1)
    rules += ["Those that break require come after those that meet it."] * any(trial.breach for trial in ranked)
    rules += ["Those with no score come last."] * any(trial.score is None for trial in ranked)
    return " ".join(rules)


def doubt(evidence: Evidence) -> str:
    """What comes before the winner's name, if anything does."""
    ended = sum(trial.finished for trial in evidence.standings.ranked)
    text = f"{evidence.failed:,} of {ended:,} trials failed, so this is only the best of the few that did not. "
    return text * bool(evidence.failed and evidence.standings.winner)


def headline(evidence: Evidence) -> str:
    return doubt(evidence) + _winner_line(evidence)


def _winner_line(evidence: Evidence) -> str:
    winner = evidence.standings.winner
    if winner is None or winner.scoring_epoch is None:
        return f"No winner: no {'trial meets `require`' if nearest_miss(evidence) else 'finished trial has a score'}."
    if evidence.nothing_mattered:
        same = f"the same {evidence.metric.name} at every report, with a score of {number(winner.score)}"
        return f"No winner: the swept values changed nothing. All {len(evidence.scored):,} trials gave {same}."
    if evidence.is_noise:
        return (
            f"No clear winner: {evidence.metric.name} differs no more between trials than from one report to the next."
        )
    if evidence.winner is None:
        return "No winner: the swept values changed nothing."
    settings = settings_text(winner.parameters, evidence.tuned_names)
    score = f"{evidence.metric.name} {number(winner.score)} at {winner.moment_of(winner.scoring_epoch)}"
    return f"{'Winner' if evidence.finished else 'Leading'}: {winner.id}, {score}" + (
        f", with {settings}" if settings else ""
    )


def nearest_miss(evidence: Evidence) -> str | None:
    """Names the nearest trial, where trials have scores and none meets `require`."""
    nearest = evidence.scored[0] if evidence.scored else None
    if nearest is None or nearest.scoring_epoch is None or not nearest.breach:
        return None
    metrics = nearest.compared_metrics
    misses = " and ".join(
        f"{each.name} {number(metrics.get(each.name))} for `{each.text}`" for each in nearest.broken_limits
    )
    settings = settings_text(nearest.parameters, evidence.swept_names)
    return f"No trial meets `require`. The nearest is {nearest.id}{f' ({settings})' * bool(settings)}, with {misses}."


def certainty(evidence: Evidence, with_scores: bool = True) -> list[str]:
    """The page has the scores in a table."""
    winner, finalists = evidence.standings.winner, evidence.standings.finalists
    if winner is None:
        return [nearest.partition(". ")[2]] if (nearest := nearest_miss(evidence)) else []
    if evidence.nothing_mattered:
        check = (
            "Check that the task uses its parameters."
            if evidence.file.task
            else (
                "Check that they reach the program: by ${args}, by ${args_no_hyphens} for Hydra, or from wandb.config."
            )
        )
        return [
            *(text for text in evidence.idle.values() if "optimizer" in text),
            f"{check} The tables list {winner.id} first only because it began first.",
        ]
    if evidence.is_noise:
        return [
            f"The tables list {winner.id} first, with {number(winner.score)}, and that may be luck. "
            "Score more examples, train for longer, or widen the ranges."
        ]
    if evidence.winner is None:
        return [*evidence.idle.values(), f"The tables list {winner.id} first only by chance."]
    lines = [*evidence.idle.values(), *_kept(evidence), *_doubts(evidence), *_ties(evidence)]
    if winner.scoring_epoch:
        others = {name: value for name, value in evidence.scoring_metrics(winner).items() if name.startswith("val_")}
        others.pop(evidence.metric.name, None)
        if (metrics := others | (winner.test or {})) and with_scores:
            lines.append(
                "It also scored " + ", ".join(f"{name} {number(value)}" for name, value in metrics.items()) + "."
            )
    if winner.test is not None and winner.test_doubt:
        lines.append(winner.test_doubt)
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
        broken = " or ".join(dict.fromkeys(f"`{limit.text}`" for trial in ahead for limit in trial.broken_limits))
        lines.append(f"{counted(len(ahead), 'trial')} scored better, but broke {broken}.")
    lines += [*against_baseline(evidence, with_scores), *_cut_short(evidence), *_refit(evidence)]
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


def _doubts(evidence: Evidence) -> Iterator[str]:
    curves = [trial for trial in evidence.scored if len(trial.epochs) > 1]
    moves = any(epoch.metrics.get(evidence.metric.name) != trial.score for trial in curves for epoch in trial.epochs)
    if moves and len(evidence.scored) > 1 and all(trial.scoring_epoch is trial.epochs[0] for trial in curves):
        yield (
            "Every trial's best value was its first report. If that is a placeholder or comes before any training, or "
            "if metric.goal is the wrong way round, this ranking means nothing."
        )
    if evidence.metric.name == "val_loss" and evidence.scored[0].facts.get("scores_its_loss"):
        given = [trial.settings["arguments"] for trial in evidence.scored]
        for name in given[0].get("compute_loss", {}).keys() - given[0].get("build_model", {}).keys():
            if len({repr(each.get("compute_loss", {}).get(name)) for each in given}) > 1:
                yield (
                    f"{name} changes val_loss itself if it weighs a term of compute_loss, as a penalty does, and this "
                    "ranking then favours the smallest term. Return a metric without it, and rank by that."
                )
    unparsed = {name for trial in evidence.scored for name in trial.facts.get("unparsed", ())}
    for name in (name for name in evidence.tuned_names if name in unparsed):
        yield f"The script's parser has no option --{name}. Unless the script reads what is left over, it is unused."
    if borrowers := [
        trial for trial in evidence.standings.ranked if "borrowed" in trial.facts and trial.score is not None
    ]:
        more = f" ({counted(len(borrowers), 'trial')} did the like)" * (len(borrowers) > 1)
        yield (
            f"{borrowers[0].id} read {borrowers[0].facts['borrowed']}{more}. If what that file holds depends on a "
            "parameter, as a cache of features may, these scores are wrong."
        )
    if doubted := [trial for trial in evidence.standings.ranked if evidence.record.leftovers_of(trial)]:
        yield (
            f"{doubted[0].id} may have gone on from {evidence.record.leftovers_of(doubted[0])[0]}, which an earlier "
            "run left in the project. Run the sweep again to have that checked."
        )


def _ties(evidence: Evidence) -> list[str]:
    """Without reruns, which have their own word on ties."""
    winner, *others = contenders(evidence.standings.ranked)
    rivals = (
        each
        for each in others
        if any(each.parameters.get(name) != winner.parameters.get(name) for name in evidence.tuned_names)
    )
    tied = [other.id for other in rivals if all(map(are_level, other.costs, winner.costs))]
    named = ", ".join(tied[:5]) + f" and {len(tied) - 5} more" * (len(tied) > 5)
    return [f"It is tied with {named}."] if tied and not evidence.standings.finalists else []


def _cut_short(evidence: Evidence) -> list[str]:
    return [
        f"{trial.id} had a better score, {number(trial.score)}, but was stopped before its end."
        + " A larger budget would let it finish." * (trial.ending.get("reason") in BUDGETS)
        for trial in evidence.stopped_ahead[:1]
    ]


def _refit(evidence: Evidence) -> list[str]:
    refit, settings = evidence.standings.refit, evidence.file.refit
    if refit is None or settings is None or not refit.finished:
        return []
    if refit.score is None or refit.scoring_epoch is None:
        return [f"Its refit ended as {refit.status}, so there is no refit.pt: {refit.ending.get('error', '')}"]
    data = " with the validation set" * settings.with_validation
    text = f"It was refitted{data}, up to epoch {refit.epoch_at(refit.scoring_epoch.number):g}"
    scores = ", ".join(f"{name} {number(value)}" for name, value in (refit.test or {}).items())
    return [f"{text}{f', and then scored {scores}' * bool(scores)}.", *filter(None, [refit.test_doubt])]


def _kept(evidence: Evidence) -> list[str]:
    winner, kept = evidence.standings.winner, sum(trial.predates_edit for trial in evidence.standings.ranked)
    if winner and winner.predates_edit:
        return [
            "It was trained before an edit, and kept by --keep-trials, so today's code and data may score otherwise. "
            "Run best.yaml to see."
        ]
    return [f"It is compared with {counted(kept, 'trial')} from before an edit, kept by --keep-trials."] * bool(kept)


def _own_reruns(best: Finalist) -> list[str]:
    if not best.scores:
        return ["It gave no score on any fresh seed: do not rely on this winner."]
    if best.ignores_seed:
        return [
            "The seed had no effect: its reruns drew the same numbers, so they cannot tell luck from merit. "
            "If the task sets a seed of its own, have it take `seed`; in a command, add a word such as --seed=${seed}."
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
