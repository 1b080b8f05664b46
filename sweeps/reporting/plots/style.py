"""What the plots share: colours, axes, and keeping users' text as text."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence
from sweeps.wording import number, value_text

Json = dict[str, Any]

WINNER, PLAIN = "#e69f00", "#1f83c4"
STATUS_COLOURS = {"completed": PLAIN, "stopped": "#8793a5", "diverged": "#d1342f", "interrupted": "#cc79a7"}
STATUS_COLOURS |= {"failed": "#a8433e", "out_of_memory": "#8f63c9", "running": "#009e73", "paused": "#8793a5"}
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
    return "<br>".join([f"<b>{text(trial.id)}</b> {evidence.status(trial)} {number(trial.score)}", *settings])


def drawn(trials: Sequence[Trial]) -> Sequence[Trial]:
    """An even sample of a ranking that is too long to draw, with its leaders."""
    step = math.ceil(len(trials) / MOST_DRAWN)
    return trials if step <= 1 else [*trials[:20], *trials[20::step]]


def titled(title: str, **more: Any) -> Json:
    return {"title": {"text": text(title, 60)}, **more}


def score_axis(evidence: Evidence, values: Iterable[float | None]) -> Json:
    known = [value for value in values if value is not None]
    wide_apart = known and min(known) > 0 and max(known) > 8 * min(known) and not evidence.objectives.maximize
    return titled(evidence.metric.name, type="log" if wide_apart else "linear")
