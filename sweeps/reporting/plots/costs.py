"""What the trials cost, and where the time went."""

from collections import defaultdict
from statistics import median

from sweeps.collectors.tables import workers_of
from sweeps.collectors.timing import launches_that_count
from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.plots import style
from sweeps.reporting.plots.style import Json, Plot, short, too_few
from sweeps.wording import duration

_MOST_LANES = 64
_PART_COLOURS = {
    "start-up": "#8793a5",
    "data": "#56b4e9",
    "compute": style.PLAIN,
    "sync": "#d55e00",
    "checkpoints": "#009e73",
    "idle": "#ccd2db",
}


def throughput_by_batch_size(evidence: Evidence) -> Plot:
    title, speeds = "Throughput for each batch size", defaultdict[tuple[int, int], list[float]](list)
    for trial in evidence.scored:
        workers = workers_of(trial)
        if (samples := sum(worker.samples for worker in workers)) and trial.seconds:
            speeds[len(workers), trial.settings["training"]["batch_size"]].append(samples / trial.seconds)
    sizes = sorted({size for _, size in speeds})
    if len(sizes) < 2:
        return too_few(title, "a trial of the built-in loop at each of 2 batch sizes")
    traces = [
        {
            "name": f"{count} worker{'s' * (count > 1)}",
            "x": (own := [size for size in sizes if (count, size) in speeds]),
            "y": [round(median(speeds[count, size]), 1) for size in own],
            "mode": "lines+markers",
        }
        for count in sorted({count for count, _ in speeds})
    ]
    ticks = {"tickvals": sizes} if len(sizes) <= 10 else {}
    layout = {
        "xaxis": style.titled("batch_size", type="log", **ticks),
        "yaxis": style.titled("examples per second", rangemode="tozero"),
    }
    return Plot(title, "The median trial. Where the line flattens, a larger batch saves no more time.", traces, layout)


def improvements(evidence: Evidence) -> tuple[float, list[tuple[float, Trial]]]:
    """The worker-seconds of the whole search, and each trial that was the best so far, with those spent by then."""
    spent, steps = 0.0, list[tuple[float, Trial]]()
    trials = (each for each in evidence.standings.ranked if each.attempts)
    for trial in sorted(trials, key=lambda each: each.attempts[-1].ended or 0):
        spent += trial.seconds * trial.resources[0]
        counts = trial.finished and trial.score is not None and not trial.breach
        if counts and (not steps or evidence.badness(trial) < evidence.badness(steps[-1][1])):
            steps.append((spent, trial))
    return spent, steps


def best_by_compute(evidence: Evidence) -> Plot:
    title = "Best score against compute"
    if len(evidence.scored) < 2 or evidence.standings.winner is None:
        return too_few(title, "a winner, and 2 trials with a score")
    spent, steps = improvements(evidence)
    line = {
        "x": [*(short(at) for at, _ in steps), short(spent)],
        "y": [*(short(trial.score) for _, trial in steps), short(steps[-1][1].score)],
        "mode": "lines+markers",
        "line": {"shape": "hv", "color": style.PLAIN},
        "marker": {"size": [*[8] * len(steps), 0]},
        "hoverinfo": "text",
        "hovertext": [*(style.hover(evidence, trial) for _, trial in steps), ""],
    }
    layout = {
        "xaxis": style.titled("worker-seconds of training", rangemode="tozero"),
        "yaxis": style.score_axis(evidence, (trial.score for _, trial in steps)),
        "showlegend": False,
    }
    return Plot(
        title,
        "Without reruns. A long flat end means that more trials in these ranges will gain little.",
        [line],
        layout,
    )


def timeline(evidence: Evidence) -> Plot:
    title, record, offsets, elapsed = "Timeline", evidence.record, {}, 0.0
    for launch, _ in launches_that_count(record):  # the pauses between launches are left out
        offsets[launch.number], elapsed = launch.began - elapsed, elapsed + launch.ended - launch.began
    trials = [trial for trial in record.trials.values() if (trial.confirms or trial.id) in record.members]
    spans = [
        (attempt.began - offsets[attempt.launch], attempt.ended - attempt.began, trial, rank, worker.node)
        for trial in style.drawn(trials)
        for attempt in trial.attempts
        if attempt.began and attempt.ended
        for rank, worker in attempt.workers.items()
    ]
    if not spans:
        return too_few(title, "a trial that has finished an epoch")
    bars: dict[str, Json] = {}
    winner = evidence.winner and evidence.winner.id
    free_from = defaultdict[str, list[float]](list)  # for each row of each node
    for began, seconds, trial, rank, node in sorted(spans, key=lambda span: span[0]):
        rows = free_from[node]
        row = next((index for index, end in enumerate(rows) if end <= began), len(rows))
        rows[row : row + 1] = [began + seconds]
        kind = "winner" if trial.id == winner else evidence.status(trial)
        kind = kind if trial.confirms is None else "averaged run" if trial.counts else "rerun"
        bar = bars.setdefault(kind, {"base": [], "x": [], "y": [], "hovertext": []})
        bar["base"].append(short(began))
        bar["x"].append(short(seconds))
        bar["y"].append((node, row + 1))
        bar["hovertext"].append(f"{style.text(trial.id)}, rank {rank}: {duration(seconds)}")
    order = {row: index for index, row in enumerate(sorted({row for bar in bars.values() for row in bar["y"]}))}
    colours = style.STATUS_COLOURS | {"winner": style.WINNER, "rerun": "#56b4e9", "averaged run": "#b5a642"}
    outline = {"color": "#8888", "width": 1 if len(trials) <= 200 else 0}
    traces = [
        bar
        | {"y": [order[row] for row in bar["y"]], "name": kind, "marker": {"color": colours[kind], "line": outline}}
        | {"type": "bar", "orientation": "h", "hoverinfo": "text"}
        for kind, bar in bars.items()
    ]
    named = list(order)[:: 1 + len(order) // _MOST_LANES]
    layout = {
        "barmode": "overlay",
        "height": 130 + 24 * len(named),
        "xaxis": style.titled("seconds since the start", range=[0, short(elapsed)]),
        "yaxis": {
            "tickvals": [order[row] for row in named],
            "ticktext": [f"{style.label(node)} #{index}" for node, index in named],
            "autorange": "reversed",
        },
    }
    return Plot(
        title,
        "A row is a worker on its node, and a bar is a trial. Gaps are start-up or idle time.",
        traces,
        layout,
        wide=True,
    )


def time_account(evidence: Evidence) -> Plot:
    title, account = "Where the time went", evidence.results.time
    if not account.sum():
        return too_few(title, "a trial that has started")
    traces = [
        {"type": "bar", "orientation": "h", "x": [short(seconds)], "y": [0], "hoverinfo": "name"}
        | {"name": f"{part} {seconds / account.sum():.0%}", "marker": {"color": _PART_COLOURS[str(part)]}}
        for part, seconds in account.items()
    ]
    layout = {
        "barmode": "stack",
        "height": 170,
        "xaxis": style.titled("seconds"),
        "yaxis": {"visible": False},
        "legend": {"traceorder": "normal"},
    }
    return Plot(
        title,
        "The sweep's wall time, reruns included, for the mean worker. Only data and compute are useful work.",
        traces,
        layout,
        wide=True,
    )
