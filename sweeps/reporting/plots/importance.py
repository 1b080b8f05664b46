"""Parameter importance, by Optuna's PED-ANOVA."""

import inspect
import warnings
from typing import Any

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from sweeps.reporting.evidence import Evidence
from sweeps.reporting.plots import style
from sweeps.reporting.plots.style import Plot, too_few
from sweeps.scheduling.samplers.axes import Axis

_FEWEST_TRIALS = 8
_FEWEST_AT_THE_TOP = 4
_MOST_BARS = 15


def importances(evidence: Evidence) -> dict[str, float]:
    """By rank, so that stopped and diverged trials count as worse than all that completed."""
    axes = {parameter.name: Axis(parameter.distribution) for parameter in evidence.space.swept}
    trials = style.drawn(
        [trial for trial in evidence.placed(evidence.standings.ranked) if trial.finished and trial.status != "failed"]
    )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, standing, rank = optuna.create_study(sampler=optuna.samplers.RandomSampler()), None, 0
    for trial in trials:
        rank, standing = rank + ((trial.status, trial.score) != standing), (trial.status, trial.score)
        codes = {name: axis.encode(trial.parameters[name]) for name, axis in axes.items() if name in trial.parameters}
        laws = {name: axes[name].distribution for name in codes}
        study.add_trial(optuna.trial.create_trial(params=codes, distributions=laws, value=rank))
    with warnings.catch_warnings(action="ignore"):
        # Its first argument is the quantile, whose name differs between Optuna's releases.
        quantile = next(iter(inspect.signature(PedAnovaImportanceEvaluator).parameters))
        top: dict[str, Any] = {quantile: max(0.15, _FEWEST_AT_THE_TOP / len(trials))}
        return get_param_importances(study, evaluator=PedAnovaImportanceEvaluator(**top))


def importance(evidence: Evidence) -> Plot:
    title = "Parameter importance"
    if (
        len(evidence.scored) < _FEWEST_TRIALS
        or len(evidence.space.swept) < 2
        or len({trial.score for trial in evidence.scored}) < 2
    ):
        return too_few(title, f"{_FEWEST_TRIALS} trials whose scores differ, and 2 swept parameters")
    shares = list(importances(evidence).items())[:_MOST_BARS]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [style.short(share) for _, share in shares],
        "y": list(range(len(shares))),
        "text": [f"{share:.0%}" for _, share in shares],
        "marker": {"color": style.PLAIN},
        "hoverinfo": "skip",
    }
    names = {"tickvals": bars["y"], "ticktext": [style.label(name) for name, _ in shares], "autorange": "reversed"}
    layout = {"xaxis": {"tickformat": ".0%"}, "yaxis": names, "showlegend": False}
    return Plot(
        title, "How much each parameter decides whether a trial is among the best (Optuna's PED-ANOVA).", [bars], layout
    )
