"""A back end with real hosts and trial processes on this machine, and no Ray. Most tests and some benchmarks use it."""

import contextlib
import os
import queue
import secrets
import threading
from collections.abc import Callable
from dataclasses import replace

from sweeps.backends import Delivery
from sweeps.backends.ranks import run_ranks
from sweeps.backends.sizing import Sizing, refusal
from sweeps.engine_process import ON_LOOPBACK
from sweeps.messages import Ended, Failed, Job, Message
from sweeps.record.storage import Folder
from sweeps.spec.space.search_space import Point
from sweeps.spec.sweep import Draft, Sweep
from sweeps.worker.assignment import Placement
from sweeps.worker.code import PROBE_FILE, Code, Output
from sweeps.worker.forking.templates import Templates
from sweeps.worker.gpus import HIDDEN
from sweeps.worker.host import Host
from sweeps.worker.inspection import inspect_task
from trainables.failures import describe
from trainables.task.signatures import Signatures


class LocalBackend:
    def __init__(self, draft: Draft, code: Code, address: str | None, say: Callable[[str], None]) -> None:
        self._draft, self._code = draft, replace(code, environment=dict(os.environ) | ON_LOOPBACK)
        self._templates, self.slots, self.lenders = Templates(self._code), 0, list[str]()
        self._idle = queue.SimpleQueue[list[Host]]()
        self._said = queue.SimpleQueue[tuple[Delivery, queue.SimpleQueue[bool]]]()
        self._threads: list[threading.Thread] = []
        self._finishing = False

    def inspect(self) -> Signatures:
        next(self._templates.prepare({}, None), None)
        return inspect_task(self._draft, self._templates, on_cluster=False)

    def open(self, sweep: Sweep, folder: Folder, launch: int, code: Code) -> None:
        self._code = replace(code, environment=self._code.environment)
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

    def answer(self, goes_on: bool) -> None:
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
