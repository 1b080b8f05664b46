"""The driver's side of the Ray back end.

Ray runs in a process of its own, the engine. It takes over signals and the standard streams, reads its settings once
per process, and ends its process when it loses its cluster: none of that may happen to the user's program or notebook.
"""

import contextlib
import math
import os
import secrets
import shlex
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sweeps.backends import Delivery
from sweeps.backends.ray import protocol
from sweeps.backends.ray.lenders import LenderBook
from sweeps.backends.sizing import Sizing, may_need_groups, refusal
from sweeps.engine_process import EngineProcess, cluster_address, first_engine
from sweeps.errors import InputError, StorageError, SweepError
from sweeps.lending.desk import Desk
from sweeps.lending.invitation import TOKEN
from sweeps.messages import Ended, Failed, Heartbeat, Job, Notice
from sweeps.record.storage import Folder
from sweeps.spec.space.search_space import Point
from sweeps.spec.sweep import Draft, Sweep
from sweeps.worker.code import PROBE_FILE, Code, Output, write_whole
from sweeps.worker.endings import last_lines
from sweeps.worker.forking.templates import Templates, is_readable
from sweeps.worker.gpus import has_gpu_driver
from sweeps.worker.inspection import inspect_task
from trainables import accelerators
from trainables.failures import Failure
from trainables.task.signatures import Signatures

# Where the results are. Credentials do not travel: each node has its own.
_FORWARDED = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
)
_MOST_RESTARTS, _MOST_REFUSALS, _SECONDS_BETWEEN_KNOCKS, _SECONDS_TO_FINISH, _SECONDS_TO_START = 2, 4, 2, 20, 180


class RayBackend:
    def __init__(
        self,
        draft: Draft,
        code: Code,
        address: str | None,
        say: Callable[[str], None],
        listen: protocol.Listen | None = None,
    ) -> None:
        self._draft, self._say, self._address, self._runtime_env = draft, say, cluster_address(address), None
        self._listen, self._book = listen, LenderBook(may_need_groups(draft))
        self._desk: Desk | None = None
        if listen:
            self._address = None
        elif (ray := sys.modules.get("ray")) and ray.is_initialized():
            running = ray.get_runtime_context()
            self._address, self._runtime_env = running.gcs_address, dict(running.runtime_env)
        self._use(first_engine(self._address, listens=bool(listen)))
        self._environment = self._engine.environment
        self._code = replace(code, environment=self._environment)
        self._templates = Templates(self._code)
        write_whole(self._templates.ray_file, (self._address or "").encode())
        next(self._templates.prepare({}, None), None)  # the task is imported while the engine imports Ray
        self.slots, self._backlog, self._restarts = 0, 0, 0
        self._jobs: set[str] = set()
        self._lost: deque[Delivery] = deque()
        self._opening: protocol.Open | None = None
        self._output: list[bytes] = []
        self._finish_by, self._closed = 0.0, False

    def _use(self, engine: EngineProcess) -> None:
        self._engine, self._channel, self._connecting = engine, engine.channel, False
        self._gcs: str | None = None
        self._book.address, self._book.nodes = None, []
        self._knocked, self._refusals = time.monotonic(), 0

    def _send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the engine has gone, which `receive` sees
            self._channel.send(message)

    def _connect(self) -> None:
        if not self._connecting:
            self._connecting, self._knocked = True, time.monotonic()
            self._send(
                protocol.Connect(
                    self._address,
                    may_need_groups(self._draft),
                    self._runtime_env,
                    self._templates.ray_file,
                    self._listen,
                )
            )

    def inspect(self) -> Signatures:
        if self._address is None and self._draft.code.signatures is None:
            self._connect()  # Ray's start is mostly waiting, which the task's import fills
        return inspect_task(self._draft, self._templates, on_cluster=self._address is not None)

    def open(self, sweep: Sweep, folder: Folder, launch: int, code: Code) -> None:
        self._connect()
        self._sweep, self._folder, self._name = sweep, folder, f"launch-{launch:04d}"
        code = replace(code, environment=self._environment)
        self._templates.code = replace(self._templates.code, in_tree=code.in_tree)
        if is_private := not (self._address or self._listen):
            self._load_ahead()
        else:
            self._templates.remove()
            code, too_large = code.with_others()
            if too_large:
                named = ", ".join(too_large[-3:]) + (f" and {len(too_large) - 3} more" if len(too_large) > 3 else "")
                self._say(
                    f"Too large to travel to nodes that cannot see {sweep.workdir}: {named}. "
                    "Keep large data on shared storage."
                )
        folder.write(PROBE_FILE, probe := secrets.token_hex(8).encode())
        forwarded = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
        output = Output(folder.location, probe, forwarded, folder.patience)
        context, sizing = protocol.Context(code, output, is_private, bool(self._listen)), Sizing.of(sweep)
        if self._listen:
            self._desk = Desk(self._listen.address, self._environment[TOKEN], folder, self._book.answer)
            self._say(
                f"Listening on {self._listen.address}. To lend a machine: sweeps join {shlex.quote(folder.absolute)}"
            )
            if "node_timeout" not in sweep.file.resources.model_fields_set:  # a queue may take days
                sizing = replace(sizing, node_timeout=math.inf)
        self._opening = protocol.Open(context, sizing, self._name)
        self._send(self._opening)

    @property
    def lenders(self) -> list[str]:
        return self._book.in_words

    def _load_ahead(self) -> None:
        """While Ray starts, if the trials are sure to want it. Beside a GPU they have templates of their own."""
        specs = self._sweep.survey.specs
        data = [spec.settings.arguments.get("load_data", {}) for spec in specs]
        if has_gpu_driver():
            self._templates.release(1)
        elif self._sweep.runner.loads_data and all(each == data[0] for each in data):
            for template in self._templates.prepare({}, data[0]):
                if len(self._templates.warm) == 2 or not is_readable(template.sock, 0.1):
                    break

    def start(self, job: Job, point: Point) -> None:
        self._jobs.add(job.trial_id)
        self._send(protocol.StartJob(job, point))

    def receive(self, seconds: float, backlog: int) -> Delivery | None:
        self._asking = not self._lost
        if self._lost:
            self._jobs.discard(self._lost[0].trial_id)
            return self._lost.popleft()
        while not self._book.drains.empty():
            self._send(self._book.drains.get())
        self._book.has_waiting = backlog > 0 and len(self._jobs) < (
            self._sweep.file.resources.max_concurrent or math.inf
        )
        if backlog != self._backlog and self._address:
            self._backlog = backlog
            self._send(protocol.Backlog(backlog))
        try:
            if not self._channel.poll(seconds):
                self._knock()
                return None
            message = self._channel.recv()
        except (EOFError, OSError):
            self._restart()
            return None
        match message:
            case Delivery(trial_id, messages):
                if Ended() in messages:
                    self._jobs.discard(trial_id)
                self._restarts *= all(isinstance(each, Failed | Ended | Heartbeat) for each in messages)
                return message
            case protocol.Slots(count):
                self.slots = count
            case protocol.Connected(address):
                self._gcs = self._book.address = address
            case protocol.Lenders(nodes):
                self._book.nodes = nodes
            case Notice(text):
                self._say(text)
            case protocol.Unmet(request, nodes, waited):
                self._finish_by, self.slots = 0, 0
                raise refusal(self._sweep, request, nodes, waited)
            case InputError() if self._restarts:
                raise self._gone()
            case SweepError():
                raise message
        return None

    def _knock(self) -> None:
        """Checks that Ray's head still listens, since Ray itself would say nothing of its loss for a minute."""
        if self._gcs is None and time.monotonic() - self._knocked > _SECONDS_TO_START:
            raise EOFError
        if self._gcs and time.monotonic() - self._knocked > _SECONDS_BETWEEN_KNOCKS:
            host, _, port = self._gcs.rpartition(":")
            try:
                socket.create_connection((host.strip("[]"), int(port)), _SECONDS_BETWEEN_KNOCKS).close()
                self._refusals = 0
            except OSError:
                self._refusals += 1
            self._knocked = time.monotonic()
            if self._refusals >= _MOST_REFUSALS:
                raise self._gone() if self._address else EOFError

    def _gone(self) -> SweepError:
        self._finish_by = 0
        return SweepError(
            f"the Ray cluster at {self._address} is gone. Nothing is lost: run the same command once it is back."
        )

    def _restart(self) -> None:
        assert self._opening
        self._end_engine()
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise SweepError(
                f"Ray keeps ending. Run the same command to go on. Its last words:\n{last_lines(self._output[-1])}"
            )
        self._folder.list("tune")  # if the results folder was the cause, this waits for it
        failure = Failure("unstarted", "Ray ended, and is started again")
        self._lost.extend(Delivery(name, [Failed(failure), Ended()]) for name in sorted(self._jobs))
        self.slots = 0
        without = {accelerators.SWITCH: "off"} if self._gcs is None else {}  # the last one never came up
        self._use(EngineProcess(self._environment | without, is_private=self._address is None))
        self._connect()
        self._send(replace(self._opening, experiment=f"{self._name}-{len(self._output) + 1}"))

    def answer(self, goes_on: bool) -> None:
        if self._asking:
            self._templates.release(2)  # from now on the hosts hold the data that they use
            self._send(protocol.Answer(goes_on))

    def finish(self) -> None:
        if self._opening and self.slots and not self._refusals:
            self._finish_by = time.monotonic() + (_SECONDS_TO_FINISH if not self._jobs else 5)
            self._send(protocol.Finish())

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(EOFError, OSError):
            while self._channel.poll(max(self._finish_by - time.monotonic(), 0)):
                if isinstance(self._channel.recv(), protocol.Finished):
                    break
        if self._desk:
            self._desk.close()
        self._end_engine()
        self._templates.remove()
        if self._opening:
            self._folder.patience = 0
            with contextlib.suppress(StorageError):
                self._folder.write(f"logs/{self._name}.log", b"".join(self._code.mask.split(b"".join(self._output))))

    def _end_engine(self) -> None:
        self._output.append(self._engine.end(3 if self._connecting else 0))
