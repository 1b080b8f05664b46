"""Runs single jobs through the hosts, templates and runners that a sweep's workers use."""

import contextlib
import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweeps.backends.ranks import run_ranks
from sweeps.check.plain_loop import examples_per_second
from sweeps.engine_process import ON_LOOPBACK
from sweeps.messages import Deadlines, Failed, Job, Message, Notice, Report
from sweeps.record.storage import Folder
from sweeps.spec.checking import complete, read_draft
from sweeps.worker.assignment import Placement
from sweeps.worker.code import PROBE_FILE, Code, Output
from sweeps.worker.forking.templates import is_readable
from sweeps.worker.gpus import HIDDEN, showing
from sweeps.worker.host import Host
from sweeps.worker.inspection import inspect_task, result_of, start_call
from trainables.failures import Failure

_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class JobResult:
    messages: list[Message]

    @property
    def failure(self) -> Failure | None:
        return next((message.failure for message in self.messages if isinstance(message, Failed)), None)

    @property
    def notices(self) -> list[str]:
        return [message.text for message in self.messages if isinstance(message, Notice)]

    @property
    def reports(self) -> list[Report]:
        if self.failure:
            raise Mismatch(self.failure.message)
        return [message for message in self.messages if isinstance(message, Report)]

    @property
    def curve(self) -> list[float]:
        return [each.metrics["val_loss"] for each in self.reports]


class Mismatch(Exception):
    """A check did not see what it should."""


class Bench(contextlib.ExitStack):
    def __init__(self, device: str, gpus: list[str], scratch: str) -> None:
        super().__init__()
        self.device, self.gpus = device, gpus
        self._file = {"task": str(Path(__file__).with_name("task.py")), "workdir": scratch, "training": {"epochs": 3}}
        own = {"SWEEPS_CHECK_DEVICE": device} | ON_LOOPBACK
        draft, folder = read_draft(self._file), Folder(f"{scratch}/results")
        code = replace(Code.of(draft), environment=dict(os.environ) | own)
        folder.write(PROBE_FILE, b"")
        self._hosts = [Host(code, Output(folder.location, b"", {}, 0)) for _ in range(2)]
        for host in self._hosts:
            self.callback(host.templates.remove)
        self._signatures = inspect_task(draft, self._hosts[0].templates, on_cluster=False)

    def plain_rate(self, **parameters: Any) -> float:
        """The examples per second of a plain torch loop on the same task, in a process such as a trial has."""
        templates, devices = self._hosts[0].templates, showing(self.gpus[:1])
        for template in templates.prepare(devices, None):
            is_readable(template.sock, 1)
        rate = result_of(start_call(templates, devices, examples_per_second, self.device, parameters))
        if isinstance(rate, Failure):
            raise Mismatch(rate.message)
        return float(rate)

    def train(
        self, share: float = 1, workers: int = 1, stop_at: int = 0, after: Report | None = None, **parameters: Any
    ) -> JobResult:
        """With whole GPUs, each worker has its own. With shares, all are on the first."""
        spec = complete(read_draft(self._file | {"parameters": parameters}), self._signatures).specs[0]
        job = Job(secrets.token_hex(3), "search", spec.settings.to_json(), "val_loss", workers)
        job = replace(job, gpus=share * (self.device != "cpu"), rungs=[stop_at], deadlines=Deadlines(_TIMEOUT_SECONDS))
        job = replace(job, checkpoint=after.checkpoint) if after else job
        visible = showing(self.gpus[: workers if share == 1 else 1]) if self.gpus else {}
        devices = visible if share else HIDDEN
        placements = [Placement("here", gpu_index=rank * (share == 1), devices=devices) for rank in range(workers)]
        messages: list[Message] = []

        def deliver(batch: list[Message]) -> bool:
            messages.extend(batch)
            return not any(isinstance(message, Report) and message.step == stop_at for message in batch)

        ending = run_ranks(self._hosts, job, placements, deliver)
        return JobResult(messages + ending)
