"""Runs single jobs through the hosts, templates and runners that a sweep's workers use."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweeps.messages import Failed, Job, Message, Notice, Report
from sweeps.record.storage import Folder
from sweeps.spec.sweep import complete, read_draft
from sweeps.worker.code import PROBE_FILE, Code, Output
from sweeps.worker.gpus import HIDDEN
from sweeps.worker.host import Host
from sweeps.worker.inspection import inspect_task
from sweeps.worker.trial import ON_LOOPBACK, Placement
from trainables.failures import Failure

_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Outcome:
    messages: list[Message]

    @property
    def failure(self) -> Failure | None:
        return next((each.failure for each in self.messages if isinstance(each, Failed)), None)

    @property
    def notices(self) -> list[str]:
        return [each.text for each in self.messages if isinstance(each, Notice)]

    @property
    def reports(self) -> list[Report]:
        if self.failure:
            raise Mismatch(self.failure.message)
        return [each for each in self.messages if isinstance(each, Report)]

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
        self._hosts = [Host(code, Output(folder.location, b"", {}, 0), own_loop=False) for _ in range(2)]
        for host in self._hosts:
            self.callback(host.templates.remove)
        self._signatures = inspect_task(draft, self._hosts[0].templates, on_cluster=False)

    def train(
        self, share: float = 1, workers: int = 1, stop_at: int = 0, after: Report | None = None, **parameters: Any
    ) -> Outcome:
        """With whole GPUs, each worker has its own. With shares, all are on the first."""
        spec = complete(read_draft(self._file | {"parameters": parameters}), self._signatures).specs[0]
        job = Job(secrets.token_hex(3), "search", spec.settings.to_json(), "val_loss", workers)
        job = replace(job, gpus=share * (self.device != "cpu"), rungs=[stop_at], timeout=_TIMEOUT_SECONDS)
        job = replace(job, checkpoint=after.checkpoint, checksums=after.checksums) if after else job
        store = f"file://{self._hosts[0].templates.scratch}/store-{job.trial_id}"
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus[: workers if share == 1 else 1])} if self.gpus else {}
        placement = Placement(
            "here",
            meeting={"init_method": store, "world_size": workers} if workers > 1 else None,
            devices=visible if share else HIDDEN,
        )

        def run(rank: int) -> Iterator[Message]:
            batches = self._hosts[rank].run(job, replace(placement, rank=rank, gpu_index=rank * (share == 1)))
            answer = None
            with contextlib.suppress(StopIteration):
                while True:
                    yield from (batch := batches.send(answer))
                    answer = False if any(isinstance(each, Report) and each.step == stop_at for each in batch) else None

        with ThreadPoolExecutor(workers) as pool:
            return Outcome([each for said in pool.map(lambda rank: list(run(rank)), range(workers)) for each in said])
