"""The plots of a comparison, with a trace for each sweep."""

from collections import Counter
from collections.abc import Iterator

from plotly.colors import qualitative

from sweeps.comparing import Sweeps
from sweeps.reporting.evidence import is_logarithmic, is_numeric
from sweeps.reporting.plots import style
from sweeps.reporting.plots.costs import improvements
from sweeps.reporting.plots.style import Json, Plot, short

_MOST_PARAMETERS, _MOST_POINTS, _LEADERS = 12, 1500, 10
_COLOURS = ["#e69f00", "#1f83c4", "#009e73", "#cc79a7", *qualitative.Dark24]


def plots(sweeps: Sweeps) -> list[Plot]:
    """For sweeps with one metric."""
    looks = {
        name: {"name": style.label(name), "marker": {"color": colour}, "line": {"color": colour}}
        for at, name in enumerate(sweeps)
        for colour in [_COLOURS[at % len(_COLOURS)]]
    }
    found = [_by_compute(sweeps, looks), _winners(sweeps, looks), *_by_parameter(sweeps, looks)]
    return [plot for plot in found if plot.traces]


def _plot(sweeps: Sweeps, title: str, caption: str, traces: list[Json], across: Json) -> Plot:
    up = style.score_axis(next(iter(sweeps.values())), (value for trace in traces for value in trace["y"]))
    return Plot(
        title, caption, traces, {"xaxis": across, "yaxis": up, "showlegend": True, "height": 340 + 8 * len(traces)}
    )


def _by_compute(sweeps: Sweeps, looks: dict[str, Json]) -> Plot:
    traces = []
    for name, evidence in sweeps.items():
        spent, steps = improvements(evidence)
        if steps:
            steps.append((spent, steps[-1][1]))
            points = {"x": [short(at) for at, _ in steps], "y": [short(trial.score) for _, trial in steps]}
            traces.append(
                looks[name] | points | {"mode": "lines+markers", "line": looks[name]["line"] | {"shape": "hv"}}
            )
    across = style.titled("worker-seconds of training", rangemode="tozero")
    return _plot(sweeps, "Best score against compute", "Without reruns.", traces, across)


def _winners(sweeps: Sweeps, looks: dict[str, Json]) -> Plot:
    traces = []
    for name, evidence in sweeps.items():
        if winner := evidence.winner:
            epochs = winner.epochs[:: -(1 + len(winner.epochs) * len(sweeps) // (4 * _MOST_POINTS))][::-1]
            values = [short(epoch.metrics.get(evidence.metric.name)) for epoch in epochs]
            points = {"x": [short(winner.position_of(epoch)) for epoch in epochs], "y": values}
            traces.append(looks[name] | points | {"mode": "lines" if len(epochs) > 30 else "lines+markers"})
    units = " or ".join(dict.fromkeys(each.metric.step or "epoch" for each in sweeps.values()))
    return _plot(
        sweeps, "The winners' curves", "One line for each sweep that has a winner.", traces, style.titled(units)
    )


def _by_parameter(sweeps: Sweeps, looks: dict[str, Json]) -> Iterator[Plot]:
    shared = Counter(name for evidence in sweeps.values() for name in evidence.space.parameters)
    swept = dict.fromkeys(name for evidence in sweeps.values() for name in evidence.swept_names if shared[name] > 1)
    for parameter in list(swept)[:_MOST_PARAMETERS]:
        having = {name: each for name, each in sweeps.items() if parameter in each.space.parameters}
        given = [each.space.parameters[parameter] for each in having.values()]
        numeric, traces, is_thinned = all(map(is_numeric, given)), list[Json](), False
        for name, evidence in having.items():
            scored = [trial for trial in evidence.placed(evidence.scored) if parameter in trial.parameters]
            every = 1 + len(scored) * len(having) // _MOST_POINTS
            trials, is_thinned = scored[:_LEADERS] + scored[_LEADERS::every], is_thinned or every > 1
            values = [trial.parameters[parameter] for trial in trials]
            symbols = ["circle" if trial.status == "completed" else "circle-open" for trial in trials]
            traces.append(
                looks[name]
                | {
                    "x": list(map(short if numeric else style.label, values)),
                    "y": [short(each.score) for each in trials],
                }
                | {"hovertext": [style.hover(evidence, trial) for trial in trials], "hoverinfo": "text+name"}
                | {"mode": "markers", "marker": looks[name]["marker"] | {"symbol": symbols, "size": 8}}
            )
        is_log = numeric and all((value or 0) > 0 for trace in traces for value in trace["x"])
        is_log = is_log and any(each.swept and is_logarithmic(each) for each in given)
        across = style.titled(parameter, type="log" if is_log else "linear" if numeric else "category")
        caption = "Open circles were stopped early." + " These are the leaders and an even sample." * is_thinned
        yield _plot(sweeps, f"Score against {parameter}", caption, [each for each in traces if each["x"]], across)
