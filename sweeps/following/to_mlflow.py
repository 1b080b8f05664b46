"""A nested MLflow run for each trial. What has been sent is asked of MLflow itself."""

import os
import re
import time
from typing import Any

from sweeps.following.runs import Outcome, Parent, Run

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

_STATUSES = {"running": "RUNNING", "completed": "FINISHED", "stopped": "FINISHED", "interrupted": "KILLED"}
_LONGEST_VALUE = 6000


def _name(text: str) -> str:
    """MLflow allows few characters, and nothing that looks like another path."""
    return re.sub(r"[^\w./ -]|(?<![^/])[./]|/$", "_", text)[:250]


class Logger:
    def __init__(self, parent: Parent) -> None:
        self._client = client = MlflowClient()
        if not (experiment := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            experiment = self._experiment_named(os.environ.get("MLFLOW_EXPERIMENT_NAME") or parent.name)
        self._experiment, self._tags = experiment, {"sweeps.key": parent.key}
        self._runs: dict[str, Any] = {}
        token = None
        while True:
            page = client.search_runs([experiment], f"tags.`sweeps.key` = '{parent.key}'", page_token=token)
            self._runs |= {each.data.tags.get("sweeps.trial", ""): each for each in page}
            if not (token := page.token):
                break
        self._parent = (self._runs.get("") or client.create_run(experiment, None, self._tags, parent.name)).info.run_id
        client.update_run(self._parent, "RUNNING")

    def _experiment_named(self, wanted: str, number: int = 1) -> str:
        """A deleted experiment keeps its name, so the next is NAME-2."""
        found = self._client.get_experiment_by_name(name := wanted if number == 1 else f"{wanted}-{number}")
        if found and found.lifecycle_stage == "deleted":
            return self._experiment_named(wanted, number + 1)
        return found.experiment_id if found else self._client.create_experiment(name)

    def _run_for(self, run: Run) -> Any:
        known = self._runs.get(run.trial_id)
        if known and known.data.tags["sweeps.attempt"] != str(run.attempt):  # MLflow cannot rewrite a curve
            self._client.delete_run(self._runs.pop(run.trial_id).info.run_id)
        if run.trial_id not in self._runs:
            own = {"mlflow.parentRunId": self._parent, "sweeps.trial": run.trial_id, "sweeps.attempt": str(run.attempt)}
            self._runs[run.trial_id] = self._client.create_run(self._experiment, None, self._tags | own, run.trial_id)
        return self._runs[run.trial_id]

    def send(self, run: Run) -> None:
        client, known = self._client, self._run_for(run)
        if known.data.tags.get("sweeps.version") == run.version:
            return
        run_id, tags = known.info.run_id, known.data.tags
        # With a time that follows from the step, MLflow drops a value that a killed launch had sent already.
        began, sent = known.info.start_time, int(tags.get("sweeps.steps", 0))
        metrics = [
            Metric(_name(name), value, began + step, step)
            for step, row in enumerate(run.curve[sent:], sent + 1)
            for name, value in row.items()
        ]
        metrics += [
            Metric(_name(name), value, int(time.time() * 1000), len(run.curve))
            for name, value in run.summary.items()
            if known.data.metrics.get(_name(name)) != value
        ]
        parameters = [
            Param(_name(name), str(value)[:_LONGEST_VALUE])
            for name, value in run.parameters.items()
            if _name(name) not in known.data.params
        ]
        client.log_batch(run_id, metrics, parameters)
        if run.status == "running":
            client.update_run(run_id, "RUNNING")
        else:
            client.set_terminated(run_id, _STATUSES.get(run.status, "FAILED"))
        last = {"status": run.status, "sweeps.steps": len(run.curve), "sweeps.version": run.version}
        last = ({"error": run.error[:_LONGEST_VALUE]} if run.error else {}) | last
        for name, value in last.items():
            client.set_tag(run_id, name, value)
        self._runs[run.trial_id] = client.get_run(run_id)

    def end(self, outcome: Outcome) -> None:
        if outcome.score is not None:
            self._client.set_tag(self._parent, "winner", outcome.winner)
            self._client.log_metric(self._parent, "score", outcome.score)
        self._client.set_terminated(self._parent, "FINISHED" if outcome.finished else "KILLED")
