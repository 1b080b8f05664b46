"""What the plots share: colours, axes, and keeping users' text as text."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence, is_logarithmic, is_numeric
from sweeps.spec.distributions import Choice, Range
from sweeps.spec.space import Parameter
from sweeps.wording import number, value_text

Json = dict[str, Any]

WINNER, PLAIN, FAINT = "#e69f00", "#0072b2", "#b4bcc8"
LEADERS = (WINNER, PLAIN, "#009e73", "#cc79a7", "#56b4e9")
STATUS_COLOURS = {"completed": PLAIN, "stopped": "#8793a5", "diverged": "#d1342f", "interrupted": "#cc79a7"}
STATUS_COLOURS |= {"failed": "#7a1f1c", "out_of_memory": "#6b3fa0"}
MOST_DRAWN = 2000
_LONGEST_LABEL = 24


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    """How to read it, or why it is not drawn."""
    traces: list[Json] = field(default_factory=list)
    layout: Json = field(default_factory=dict)
    wide: bool = False


def too_few(title: str, needs: str) -> Plot:
    return Plot(title, f"Too few trials to mean anything: this needs {needs}.")


def text(value: Any, longest: int = 200) -> str:
    """plotly.js reads markup in every label."""
    plain = value_text(value)
    return html.escape(plain if len(plain) <= longest else plain[: longest - 1] + "\u2026", quote=False)


def label(value: Any) -> str:
    return text(value, _LONGEST_LABEL)


def short(value: float | None) -> float | None:
    return float(f"{value:.6g}") if value is not None and math.isfinite(value) else None


def hover(evidence: Evidence, trial: Trial) -> str:
    settings = [
        f"{label(name)} {label(trial.parameters[name])}"
        for name in evidence.swept_names[:8]
        if name in trial.parameters
    ]
    return "<br>".join([f"<b>{text(trial.id)}</b> {trial.status} {number(trial.score)}", *settings])


def drawn(trials: Sequence[Trial]) -> Sequence[Trial]:
    """An even sample of a ranking that is too long to draw, with its leaders."""
    step = math.ceil(len(trials) / MOST_DRAWN)
    return trials if step <= 1 else [*trials[:20], *trials[20::step]]


def joined(lines: Iterable[Sequence[Any]]) -> list[Any]:
    """Many lines as one trace, with a gap between them."""
    return [point for line in lines for point in (*line, None)]


def titled(title: str, **more: Any) -> Json:
    return {"title": {"text": text(title, 60)}, **more}


def score_axis(evidence: Evidence, values: Iterable[float | None]) -> Json:
    known = [value for value in values if value is not None]
    wide_apart = known and min(known) > 0 and max(known) > 8 * min(known) and evidence.metric.goal == "minimize"
    return titled(evidence.metric.name, type="log" if wide_apart else "linear")


def coordinate(parameter: Parameter, value: Any) -> float:
    law = parameter.distribution
    return (law.index(value) or 0) if isinstance(law, Choice) and not is_numeric(parameter) else value


def parameter_axis(parameter: Parameter) -> Json:
    law, axis = parameter.distribution, titled(parameter.name, type="log" if is_logarithmic(parameter) else "linear")
    if isinstance(law, Choice) and (law.size <= 10 or not is_numeric(parameter)):
        axis |= {
            "tickvals": [coordinate(parameter, each) for each in law.values],
            "ticktext": [label(each) for each in law.values],
        }
    elif axis["type"] == "log" and isinstance(law, Range) and law.bounded and 10 <= law.high / law.low <= 1e4:
        powers = range(math.floor(math.log10(law.low)), math.ceil(math.log10(law.high)) + 1)
        ticks = [float(f"{digit}e{power}") for power in powers for digit in (1, 3)]
        axis |= {"tickvals": ticks, "ticktext": [f"{each:g}" for each in ticks]}
    return axis
