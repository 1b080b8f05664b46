"""A Weights & Biases run for each trial, in one group. Offline it cannot be asked what it has, so a ledger is kept."""

import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from sweeps.digests import checksum
from sweeps.following.runs import Outcome, Parent, Run, wandb_project
from sweeps.record.ownership import TRIAL_DIRS
from sweeps.record.storage import Folder

os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

import wandb

_DESTINATION = ("WANDB_MODE", "WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT")
_QUIET: dict[str, Any] = {"console": "off", "silent": True, "disable_git": True, "save_code": False}
_QUIET |= {"x_disable_stats": True, "x_disable_meta": True}  # they would describe this process, and not the trial


class Logger:
    def __init__(self, parent: Parent) -> None:
        self._parent, self._folder = parent, Folder(parent.location)
        self._directory = os.environ.get("WANDB_DIR") or (
            os.getcwd() if self._folder.remote else self._folder.path("logs")
        )
        self._ledger = f"logs/wandb-{checksum(repr([*map(os.environ.get, _DESTINATION)]).encode())[:8]}.json"
        self._sent: dict[str, str] = json.loads(self._folder.read(self._ledger) or "{}")
        self._known_at_first = set(self._sent)
        self._open: dict[str, tuple[Any, int, int]] = {}
        """Each with its attempt, and the steps that it has."""

    def _start(self, run: Run) -> tuple[Any, int, int]:
        """The id of a deleted run can never be used again, and wandb may only time out on it. So if a run that was
        begun earlier does not start and one with a new id does, the trial keeps that id."""
        own, key = self._parent.run_id(run.trial_id), f"{run.trial_id} id"
        try:
            started = self._init(run, run_id := self._sent.get(key, own))
        except wandb.Error:
            if key not in self._sent and run.trial_id not in self._known_at_first:
                raise
            started = self._init(run, run_id := f"{own}-{secrets.token_hex(2)}")
        self._note(key, run_id)
        return started

    def _init(self, run: Run, run_id: str) -> tuple[Any, int, int]:
        for earlier in Path(self._directory, "wandb").glob(f"offline-run-*-{run_id}"):  # these cannot be resumed
            shutil.rmtree(earlier)
        started = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or wandb_project(self._parent.name),
            dir=self._directory,
            id=run_id,
            name=run.trial_id,
            group=self._parent.group,
            config=run.parameters,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(**_QUIET),
        )
        return started, run.attempt, max(started.step - 1, 0)

    def send(self, run: Run) -> None:
        if self._sent.get(run.trial_id) == run.version:
            return
        if self._parent.is_script:
            own, run_id = self._folder.list(f"{TRIAL_DIRS}/{run.trial_id}/wandb"), self._parent.run_id(run.trial_id)
            if run.status in ("running", "interrupted") or any(each.endswith(run_id) for each in own):
                return  # the script may yet start the trial's run, or has
        if run.trial_id in self._open and self._open[run.trial_id][1] != run.attempt:
            self._open.pop(run.trial_id)[0].finish()
        if run.trial_id not in self._open:
            self._note(run.trial_id, "")
            self._open[run.trial_id] = self._start(run)
        started, _, steps = self._open[run.trial_id]
        for step, row in enumerate(run.curve[steps:], steps + 1):
            started.log(row, step=step, commit=True)
        started.summary.update(run.summary | {"status": run.status} | ({"error": run.error} if run.error else {}))
        self._open[run.trial_id] = started, run.attempt, max(steps, len(run.curve))
        if run.status != "running":
            self._open.pop(run.trial_id)[0].finish(exit_code=int(run.status not in ("completed", "stopped")))
            self._note(run.trial_id, run.version)

    def _note(self, trial_id: str, version: str) -> None:
        if self._sent.get(trial_id, "") != version:
            self._sent[trial_id] = version
            self._folder.write(self._ledger, json.dumps(self._sent).encode())

    def end(self, outcome: Outcome) -> None:
        wandb.teardown()
