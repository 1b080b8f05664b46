"""A back end with real hosts and trial processes on this machine, and no Ray. Most tests run their sweeps on it."""

import contextlib
import math
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sweeps.backends import Delivery
from sweeps.backends.ranks import Rendezvous, as_rank, one_ending, seconds_for_the_others
from sweeps.backends.sizing import Sizing, refusal
from sweeps.messages import Ended, Failed, Job, Message
from sweeps.record.storage import Folder
from sweeps.spec.space.search_space import Point
from sweeps.spec.sweep import Draft, Sweep
from sweeps.worker.assignment import ON_LOOPBACK, Placement, free_port
from sweeps.worker.forking.templates import Templates
from sweeps.worker.gpus import HIDDEN
from sweeps.worker.host import Host
from sweeps.worker.inspection import inspect_task
from sweeps.worker.provenance.code import PROBE_FILE, Code, Output
from trainables.failures import describe
from trainables.task.signatures import Signatures


def run_ranks(
    hosts: Sequence[Host], job: Job, placements: Sequence[Placement], deliver: Callable[[list[Message]], bool]
) -> list[Message]:
    """Runs one rank on each host, and gives the job's last messages.

    `deliver` gets the earlier ones, or `[]` while a rank says nothing, and answers whether the job goes on.
    """
    where = Rendezvous("127.0.0.1", free_port(), f"{hosts[0].templates.scratch}/store-{secrets.token_hex(6)}")
    stop_at, stopped = math.inf, False

    def run_rank(rank: int) -> list[tuple[int, Message]]:
        nonlocal stop_at, stopped
        placement = placements[rank]
        if job.workers > 1:
            placement = as_rank(placement, job, rank, (rank, job.workers, 0), where)
        batches, answer = hosts[rank].run(job, placement), None
        while Ended() not in (batch := batches.send(answer)):
            if not deliver(batch):
                stop_at, stopped = 0, True
            answer = time.monotonic() < stop_at
        if seconds := seconds_for_the_others(batch):
            stop_at = min(stop_at, time.monotonic() + seconds)
        return [(rank, message) for message in batch[:-1]]

    with ThreadPoolExecutor(job.workers) as pool:
        closing = [ending for endings in pool.map(run_rank, range(job.workers)) for ending in endings]
    return [*one_ending(job, closing, stopped), Ended()]


class LocalBackend:
    def __init__(self, draft: Draft, code: Code, address: str | None, say: Callable[[str], None]) -> None:
        self._draft, self._code = draft, replace(code, environment=dict(os.environ) | ON_LOOPBACK)
        self._templates, self.slots = Templates(self._code), 0
        self._idle = queue.SimpleQueue[list[Host]]()
        self._said = queue.SimpleQueue[tuple[Delivery, queue.SimpleQueue[bool]]]()
        self._threads: list[threading.Thread] = []
        self._finishing = False

    def inspect(self) -> Signatures:
        next(self._templates.prepare({}, None), None)
        return inspect_task(self._draft, self._templates, on_cluster=False)

    def open(self, sweep: Sweep, folder: Folder, launch: int) -> None:
        sizing, nodes = Sizing.of(sweep).with_auto(0), [{"CPU": float(os.cpu_count() or 1)}]
        if unmet := sizing.unmet(nodes):
            raise refusal(sweep, unmet, nodes)
        folder.write(PROBE_FILE, probe := secrets.token_hex(8).encode())
        output, self.slots = Output(folder.location, probe, {}, folder.patience), sizing.slots(nodes)
        for _ in range(self.slots):
            self._idle.put([Host(self._code, output) for _ in range(sizing.largest.workers)])

    def start(self, job: Job, point: Point) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threading.Thread(target=self._run, args=(replace(job, gpus=0),), daemon=True))
        self._threads[-1].start()

    def _run(self, job: Job) -> None:
        def deliver(batch: list[Message]) -> bool:
            answers = queue.SimpleQueue[bool]()
            if batch:
                self._said.put((Delivery(job.trial_id, batch), answers))
            while batch and not self._finishing:
                with contextlib.suppress(queue.Empty):
                    return answers.get(timeout=0.1)
            return not self._finishing

        hosts = self._idle.get()
        try:
            ending = run_ranks(hosts, job, [Placement("127.0.0.1", environment=HIDDEN)] * job.workers, deliver)
        except Exception as error:
            ending = [Failed(describe(error)), Ended()]
        self._idle.put(hosts)
        deliver(ending)

    def receive(self, seconds: float, backlog: int) -> Delivery | None:
        try:
            delivery, self._answers = self._said.get(timeout=seconds)
        except queue.Empty:
            return None
        return delivery

    def answer(self, goes_on: bool, status: str) -> None:
        self._answers.put(goes_on)

    def finish(self) -> None:
        self._finishing = True

    def close(self) -> None:
        self.finish()
        for thread in self._threads:
            thread.join()
        while not self._idle.empty():
            for host in self._idle.get():
                host.close()
        self._templates.remove()
