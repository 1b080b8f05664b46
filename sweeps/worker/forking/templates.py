"""Getting a new process from the warmest template that is safe to fork.

    keeper ── new interpreter ── the task imported ── fork ── its data loaded ── fork ── trial

The hosts of a node share these. Each has a socket in the launch's scratch folder, and lives while a host holds it.
"""

import contextlib
import fcntl
import json
import marshal
import os
import pickle
import secrets
import select
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import trainables
from sweeps.digests import checksum
from sweeps.worker import hooks
from sweeps.worker.code import Code, write_whole
from sweeps.worker.forking import server
from sweeps.worker.forking.scratch import make_private, remove_abandoned, short_temporary_folder
from sweeps.worker.forking.server import SpawnRequest, kill_group, receive_number, send_request
from sweeps.worker.gpus import HIDDEN
from sweeps.worker.hooks.devices import OWN_GPUS

_SITE = str(Path(__file__).parents[1] / "site")
_FOR_ALL = {
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # else `torch.cuda.is_available()` starts CUDA, which no fork survives
    "RAY_USAGE_STATS_ENABLED": "0",
    hooks.TRAINABLES: trainables.__path__[0],
}
_FOR_SCRIPTS = {hooks.SCRIPT: "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
_OF_SLURM_JOB = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_TMPDIR", "SLURM_SUBMIT_DIR", "SLURM_CONF")
_TRIES = 3


def is_readable(source: Any, seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(source, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


@dataclass
class Process:
    """A trial's process. Closing `sock` has its parent kill it."""

    pid: int
    sock: socket.socket
    channel: Connection
    outputs: list[int]
    """Its standard output and error: a pipe for each if it is a script, and else one for both."""
    notes: str

    def close(self) -> None:
        self.sock.close()
        self.channel.close()
        for output in self.outputs:
            os.close(output)
        for suffix in ("", ".began", ".spawned", ".json", ".yaml", ".muted"):
            Path(self.notes + suffix).unlink(missing_ok=True)


@dataclass
class Template:
    address: str
    sock: socket.socket
    pid: int | None = None
    """The template's process id, once it is ready."""

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError, ValueError):
            kill_group(int(Path(f"{self.address}.pid").read_text()), number)


class Templates:
    def __init__(self, code: Code, node: str = "") -> None:
        self.scratch = f"{short_temporary_folder()}/sweeps-{code.token}{node[:8]}"
        self._given, self._held = code, list[Template]()
        self._ahead: tuple[str, Process] | None = None
        self.compiler = False
        """Whether trials have been seen to import torch's compiler, which templates then do for them."""
        self.obstacles: dict[str, str] = {}
        """Why a step cannot be done in a template."""
        self.forks = code.start_method == "fork" or (code.start_method == "auto" and sys.platform == "linux")
        self.code = self._furnish()

    def _furnish(self) -> Code:
        make_private(self.scratch)
        code = self._given.on_this_node(self.scratch)
        if not os.path.exists(f"{self.scratch}/code"):
            remove_abandoned()
            Path(self.scratch, "written").touch()
            write_whole(f"{self.scratch}/pinned", marshal.dumps((code.workdir, code.pinned)))
            write_whole(f"{self.scratch}/code", pickle.dumps(replace(code, snapshot=None)))
        return code

    @property
    def ray_file(self) -> str:
        return f"{self.scratch}/{hooks.RAY_FILE}"

    @property
    def warm(self) -> list[Template]:
        """The templates that the next process descends from, without the keeper."""
        return self._held[1:]

    def prepare(self, devices: dict[str, str], data: dict[str, Any] | None) -> Iterator[Template]:
        """Holds the templates for a job. Yields each that is not ready, for the caller to wait on its `sock`."""
        names = ["keeper"]
        if self.forks:
            # A template has not started CUDA, so it serves every trial that sees as many GPUs.
            alike = devices | {name: len(devices[name].split(",")) for name in HIDDEN if devices.get(name)}
            names += [
                checksum(json.dumps(each, sort_keys=True).encode())
                for each in ([alike, self.code.in_tree], [alike, data])
            ]
        for depth, name in enumerate(names[: 2 + (data is not None)]):
            address = f"{self.scratch}/{name}"
            held = self._held[depth : depth + 1]
            if not held or held[0].address != address or (held[0].pid and is_readable(held[0].sock)):
                self.release(depth)
                if self._is_unsafe(address, depth):
                    break
                request = {"role": "template", "address": address, "data": data if depth == 2 else None}
                self._held.append(self._connect(address, request | {"gpu": any(map(devices.get, HIDDEN))}, devices))
            template = self._held[depth]
            if template.pid is None:
                while depth and not is_readable(template.sock):
                    yield template
                template.pid = receive_number(template.sock)
            if template.pid is None:  # it failed, or it is not safe to fork
                self._is_unsafe(address, depth)
                self.release(depth)
                break

    def _is_unsafe(self, address: str, depth: int) -> bool:
        if unsafe := (path := Path(f"{address}.obstacle")).exists():
            self.obstacles["load_data" if depth == 2 else "the task's import"] = path.read_text()
        return unsafe

    def _connect(self, address: str, request: SpawnRequest, devices: dict[str, str]) -> Template:
        """Whoever binds the address starts the template. The others wait in its backlog."""
        for _ in range(_TRIES):
            if not self._held:
                self._furnish()  # a keeper takes the folder with it
            with socket.socket(socket.AF_UNIX) as listener:
                try:
                    ours, sock = _listen_or_call(listener, address)
                except (ConnectionError, FileNotFoundError):
                    continue
                if ours:
                    self._start_template(listener, request, devices)
                return Template(address, sock)
        raise ConnectionError(f"cannot reach {address}")

    def _start_template(self, listener: socket.socket, request: SpawnRequest, devices: dict[str, str]) -> None:
        if not self._held:
            command = [sys.executable, "-I", "-S", server.__file__, str(listener.fileno()), self.scratch]
            quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run(command, pass_fds=[listener.fileno()], start_new_session=True, check=True, cwd="/", **quiet)
            return
        notes = f"{request['address']}.notes"
        Path(notes).write_bytes(b"")
        with open(f"{request['address']}.output", "wb") as output:
            sock, _ = self._request(request, devices, notes, [output.fileno(), listener.fileno(), output.fileno()])
        sock.close()

    def _request(
        self, request: SpawnRequest, devices: dict[str, str], notes: str, descriptors: list[int]
    ) -> tuple[socket.socket, int]:
        Path(f"{notes}.began").write_bytes(b"")
        environment = {hooks.NOTES: notes} | {name: devices[name] for name in [OWN_GPUS] if name in devices}
        if len(self._held) == 1:
            environment = self.environment() | devices | environment
        sock = _call(
            self._held[-1].address,
            request | {"environment": environment, "compiler": self.compiler, "in_tree": self.code.in_tree},
            descriptors,
        )
        if (pid := receive_number(sock)) is None:
            sock.close()
            raise ConnectionError("a template ended before it could start a process")
        return sock, pid

    def environment(self) -> dict[str, str]:
        own = dict(os.environ) if self.code.environment is None else self.code.environment
        paths = os.pathsep.join([_SITE, *filter(None, [own.get("PYTHONPATH")])])
        ours = (
            _FOR_ALL | (_FOR_SCRIPTS if self.code.command else {}) | {hooks.SCRATCH: self.scratch, "PYTHONPATH": paths}
        )
        # Lightning and others would take each trial for a task of `srun`.
        own = {name: value for name, value in own.items() if not name.startswith("SLURM_") or name in _OF_SLURM_JOB}
        return {"PYTHONHASHSEED": "0"} | own | ours  # so that a set has one order in every process

    def start(self, devices: dict[str, str], ahead: bool = False) -> Process:
        """Starts a process, after `prepare`. With no template to fork, `ahead` also starts the next one,
        unless its imports could start CUDA beside the trial that still has the GPU."""
        if not self._held:
            raise ConnectionError("the node's keeper did not start")
        key, (waiting, self._ahead) = json.dumps([devices, len(self._held)]), (self._ahead, None)
        if waiting and (waiting[0] != key or is_readable(waiting[1].sock)):
            waiting[1].close()
            waiting = None
        process = waiting[1] if waiting else self._new_process(devices)
        if ahead and not self.warm and not devices.get(OWN_GPUS):
            self._ahead = key, self._new_process(devices)
        return process

    def _new_process(self, devices: dict[str, str]) -> Process:
        reading, writing = zip(*(os.pipe() for _ in range(2 if self.code.command else 1)), strict=True)
        ours, theirs = socket.socketpair()
        notes = f"{self.scratch}/{secrets.token_hex(6)}"
        try:
            sock, pid = self._request({"role": "trial"}, devices, notes, [writing[0], theirs.fileno(), writing[-1]])
        except OSError:
            for pipe in reading:
                os.close(pipe)
            raise
        finally:
            for pipe in writing:
                os.close(pipe)
            theirs.close()
        for pipe in reading:
            os.set_blocking(pipe, False)
        return Process(pid, sock, Connection(ours.detach()), list(reading), notes)

    def release(self, depth: int = 0) -> None:
        if depth == 0 and self._ahead:
            self._ahead[1].close()
            self._ahead = None
        while len(self._held) > depth:
            self._held.pop().sock.close()

    def remove(self) -> None:
        self.release()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _listen_or_call(listener: socket.socket, address: str) -> tuple[bool, socket.socket]:
    """Whether `listener` got the address, and a connection to it. Without the lock, a socket that is bound and does
    not listen yet would be taken for that of a killed template."""
    with open(f"{address}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            ours = True
        except OSError:
            ours = False
        try:
            return ours, _call(address, {}, [])
        except ConnectionError:
            Path(address).unlink(missing_ok=True)  # it was killed
            raise


def _call(address: str, request: SpawnRequest, descriptors: list[int]) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(address)
        send_request(sock, request, descriptors)
    except OSError:
        sock.close()
        raise
    return sock
