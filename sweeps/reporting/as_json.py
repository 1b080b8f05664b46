"""The object that `--json` prints. docs/reference/results.md lists its fields."""

import math
from collections import Counter
from typing import Any, get_args

from sweeps.record.trial import Status, Trial
from sweeps.reporting import verdict
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.fate import fate
from sweeps.reporting.reports import Reports


def trial_as_json(evidence: Evidence, trial: Trial) -> dict[str, Any]:
    metrics = evidence.scoring_metrics(trial)
    return {
        "trial_id": trial.id,
        "status": trial.status,
        "fate": fate(evidence, trial),
        "score": trial.score,
        "parameters": trial.parameters,
        "metrics": {name: value if math.isfinite(value) else None for name, value in metrics.items()},
    }


def as_json(reports: Reports) -> dict[str, Any]:
    evidence, standings = reports.evidence, reports.evidence.standings
    counts = Counter(trial.status for trial in standings.ranked)
    return {
        "winner": evidence.winner and trial_as_json(evidence, evidence.winner),
        "idle": list(evidence.idle),
        "counts": {status: counts[status] for status in get_args(Status) if counts[status]},
        "notices": evidence.record.launches[-1].notices,
        "output": reports.folder.absolute,
        "finished": evidence.finished,
        "verdict": [verdict.headline(evidence), *verdict.certainty(evidence)],
        "advice": [advice.text for advice in reports.advice],
        "pareto": [trial_as_json(evidence, trial) for trial in standings.front],
        "refit": standings.refit and trial_as_json(evidence, standings.refit),
    }
