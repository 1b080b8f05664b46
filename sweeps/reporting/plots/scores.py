"""What the trials scored, and how that depends on the parameters."""

from collections.abc import Iterator

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence, is_numeric, position
from sweeps.reporting.plots import style
from sweeps.reporting.plots.style import Json, Plot, joined, label, short, too_few
from sweeps.spec.distributions import Choice
from sweeps.spec.space import Parameter
from sweeps.wording import number

_MOST_PARAMETERS = 12
_MOST_CURVE_POINTS = 200_000


def learning_curves(evidence: Evidence) -> Plot:
    title, name = "Learning curves", evidence.metric.name
    trials = [trial for trial in style.drawn(evidence.standings.ranked) if trial.epochs]
    if not trials:
        return too_few(title, "a trial that has finished an epoch")
    leaders = evidence.scored[: len(style.LEADERS)]
    step = 1 + sum(len(trial.epochs) for trial in trials) // _MOST_CURVE_POINTS

    def lines(group: list[Trial], every: int) -> Json:
        curves = [[epoch for epoch in trial.epochs[::every] if name in epoch.metrics] for trial in group]
        values = joined([short(epoch.metrics[name]) for epoch in curve] for curve in curves)
        places = ([trial.epoch_at(each.number) for each in curve] for trial, curve in zip(group, curves, strict=True))
        return {"x": joined(places), "y": values}

    others = [trial for trial in trials if trial not in leaders]
    faint = {"name": "others", "legendgroup": "others", "hoverinfo": "skip", "line": {"color": style.FAINT, "width": 1}}
    traces: list[Json] = [lines(others, step) | faint | {"mode": "lines"}] if others else []
    if lone := [trial for trial in others if len(trial.epochs) == 1]:
        traces.append(lines(lone, 1) | faint | {"mode": "markers", "showlegend": False, "marker": {"size": 4}})
    for trial, colour in reversed(list(zip(leaders, style.LEADERS, strict=False))):
        own = {"name": style.text(trial.id), "hovertext": style.hover(evidence, trial), "hoverinfo": "x+y+text"}
        traces.append(
            lines([trial], 1) | own | {"mode": "lines+markers", "line": {"color": colour}, "marker": {"size": 5}}
        )
    few = all(len(trial.epochs) <= 12 and trial.per_epoch == 1 for trial in trials)
    layout = {
        "xaxis": style.titled("epoch", **({"dtick": 1} if few else {})),
        "yaxis": style.score_axis(evidence, (value for trace in traces for value in trace["y"])),
        "legend": {"traceorder": "reversed"},
    }
    caption = "The leaders are in colour. A curve that turns back overfits; one that ends early was stopped."
    return Plot(title, caption, traces, layout, wide=True)


def score_by_parameter(evidence: Evidence) -> Iterator[Plot]:
    for parameter in evidence.space.swept[:_MOST_PARAMETERS]:
        title = f"Score against {parameter.name}"
        trials = [
            trial
            for trial in style.drawn(evidence.placed(evidence.standings.ranked))
            if parameter.name in trial.parameters and trial.finished
        ]
        if len(trials) < 3 or trials[0].score is None:
            yield too_few(title, "3 finished trials, one of them with a score")
            continue
        layout = {
            "xaxis": style.parameter_axis(parameter),
            "yaxis": style.score_axis(evidence, (trial.score for trial in trials)),
            "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        }
        better, edge = ("lowest", "top") if evidence.metric.goal == "minimize" else ("highest", "bottom")
        caption = f"Follow the {better} points. Rings were stopped early; crosses along the {edge} have no score."
        yield Plot(title, caption, _points(evidence, parameter, trials), layout)


def _points(evidence: Evidence, parameter: Parameter, trials: list[Trial]) -> list[Json]:
    groups: dict[str, list[Trial]] = {}
    for trial in reversed(trials):
        groups.setdefault("winner" if trial is evidence.standings.winner else trial.status, []).append(trial)
    traces = []
    for status, group in groups.items():
        symbol = {"winner": "star", "completed": "circle", "stopped": "circle-open"}.get(status, "x")
        edge = 0.97 if evidence.metric.goal == "minimize" else 0.03
        traces.append(
            {
                "name": status,
                "x": [style.coordinate(parameter, trial.parameters[parameter.name]) for trial in group],
                "y": [edge if trial.score is None else short(trial.score) for trial in group],
                "yaxis": "y2" if group[0].score is None else "y",
                "mode": "markers",
                "marker": {
                    "symbol": symbol,
                    "color": style.STATUS_COLOURS.get(status, style.WINNER),
                    "size": 15 if status == "winner" else 8,
                },
                "hoverinfo": "text",
                "hovertext": [
                    style.hover(evidence, trial) if len(trials) <= 500 else style.text(trial.id) for trial in group
                ],
            }
        )
    return traces


def parallel_coordinates(evidence: Evidence) -> Plot:
    """Drawn as lines: plotly's own kind needs WebGL."""
    title, parameters, trials = (
        "Parallel coordinates",
        evidence.space.swept[:_MOST_PARAMETERS],
        style.drawn(evidence.placed(evidence.scored)),
    )
    if len(trials) < 4 or len(parameters) < 2:
        return too_few(title, "4 trials with a score and 2 swept parameters")
    by_score = sorted(trials, key=evidence.badness)
    height = {trial.id: 1 - place / (len(trials) - 1) for place, trial in enumerate(by_score)}

    def lines(name: str, group: list[Trial], colour: str, width: float) -> Json:
        places = (
            [
                *(
                    short(position(each, trial.parameters[each.name])) if each.name in trial.parameters else None
                    for each in parameters
                ),
                short(height[trial.id]),
            ]
            for trial in group
        )
        across = joined(range(len(parameters) + 1) for _ in group)
        line = {"color": colour, "width": width}
        return {
            "name": name,
            "x": across,
            "y": joined(places),
            "mode": "lines",
            "line": line,
            "connectgaps": False,
            "hoverinfo": "skip",
        }

    quarter = max(len(trials) // 4, 2)
    traces = [
        lines("others", by_score[quarter:], style.FAINT, 1),
        lines("best quarter", by_score[:quarter], style.PLAIN, 1.5),
        lines("winner" if trials[0] is evidence.standings.winner else "first", [trials[0]], style.WINNER, 3.5),
    ]
    marks = [(index, at, label(value)) for index, each in enumerate(parameters) for at, value in _ticks(each)]
    marks += [
        (len(parameters), height[trial.id], number(trial.score))
        for trial in (by_score[0], by_score[len(trials) // 2], by_score[-1])
    ]
    names = [*(label(each.name) for each in parameters), label(evidence.metric.name)]
    layout = {
        "xaxis": {
            "tickvals": list(range(len(names))),
            "ticktext": names,
            "range": [-0.25, len(names) - 0.75],
            "ticklabeloverflow": "allow",
            "gridcolor": "#556",
            "zeroline": False,
        },
        "yaxis": {"visible": False, "range": [-0.06, 1.06]},
        "annotations": [
            {"x": x, "y": y, "text": mark, "showarrow": False, "bgcolor": "#ffffffdd"} for x, y, mark in marks
        ],
    }
    caption = "A line is a trial, and ends at its rank by score. Where the coloured lines bunch, that value matters."
    return Plot(title, caption, traces, layout, wide=True)


def _ticks(parameter: Parameter) -> list[tuple[float, object]]:
    law = parameter.distribution
    if isinstance(law, Choice):
        values = sorted(law.values) if is_numeric(parameter) else list(law.values)
        shown = values[:: 1 + law.size // 9]
    else:
        shown = [law.at(at) for at in ((0, 0.5, 1) if law.bounded else (0.02, 0.5, 0.98))]
    return [(position(parameter, value), value) for value in shown]


def best_rate_by_batch_size(evidence: Evidence) -> Plot:
    title = "Best learning rate for each batch size"
    rate, batch = evidence.swept_numbers("learning_rate"), evidence.swept_numbers("batch_size")
    if not (rate and batch):
        return Plot(title, "This needs both learning_rate and batch_size to be swept.")
    groups: dict[float, list[Trial]] = {}
    for trial in evidence.scored:
        if rate.name in trial.parameters and batch.name in trial.parameters:
            groups.setdefault(trial.parameters[batch.name], []).append(trial)
    bests = [group[0] for _, group in sorted(groups.items()) if len(group) >= 2]
    if len(bests) < 2:
        return too_few(title, "2 trials with a score at each of 2 batch sizes")

    def points(trials: list[Trial]) -> Json:
        places = {axis: [trial.parameters[each.name] for trial in trials] for axis, each in (("x", batch), ("y", rate))}
        return places | {"hoverinfo": "text", "hovertext": [style.hover(evidence, trial) for trial in trials]}

    tried = list(style.drawn([trial for group in groups.values() for trial in group]))
    traces = [
        points(tried) | {"name": "tried", "mode": "markers", "marker": {"color": style.FAINT}},
        points(bests)
        | {"name": "best", "mode": "lines+markers", "marker": {"size": 10}, "line": {"color": style.PLAIN}},
    ]
    layout = {"xaxis": style.parameter_axis(batch), "yaxis": style.parameter_axis(rate)}
    return Plot(title, "If the line slopes, retune the rate whenever you change the batch size.", traces, layout)
