"""The loop of a process that starts others on request, and sees that none of their children outlives them.

Run as a script, it is a node's keeper, which starts new interpreters. A template runs the same loop, and forks.
It imports only the standard library, so that the keeper is up at once.

A client connects and sends a request, with file descriptors. `{}` only holds the server, which ends when its last
client has gone. Any other request is answered with the child's id, and later with its exit status.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

SpawnRequest = dict[str, Any]
NUMBER = struct.Struct("q")
STACKS_SIGNAL = signal.SIGURG  # which any process but ours ignores
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_TIDY = 1


def adopt_orphans() -> None:
    """Whatever a descendant does to get away, it then stays below this process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def send_request(sock: socket.socket, request: SpawnRequest, descriptors: list[int]) -> None:
    data = json.dumps(request).encode()
    socket.send_fds(sock, [NUMBER.pack(len(data))], descriptors)
    sock.sendall(data)


def receive_number(sock: socket.socket) -> int | None:
    """The next number from the socket, or None if the other side has gone."""
    with contextlib.suppress(OSError, struct.error):
        return int(NUMBER.unpack(sock.recv(NUMBER.size, socket.MSG_WAITALL))[0])
    return None


def kill_group(pid: int, number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(OSError):
        try:
            os.killpg(pid, number)
        except ProcessLookupError:  # it has not made its group yet
            os.kill(pid, number)


def _children() -> set[int]:
    if sys.platform != "linux":
        return set()
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as file:
            return set(map(int, file.read().split()))
    except FileNotFoundError:  # a kernel built without that file
        found = set()
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
                found |= {int(name)} if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid() else set()
        return found


class Server:
    def __init__(self, listening: int, start: Callable[[SpawnRequest, list[int]], int]) -> None:
        """`start` gives the child's id, or 0 in a forked child."""
        self._listener, self._start = socket.socket(fileno=listening), start
        self._sockets: dict[socket.socket, int | None] = {}  # each with the child that ends when it closes
        self._children: set[int] = set()
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)

    def serve(self) -> tuple[SpawnRequest, list[int]] | None:
        """Returns None at its end, and in a forked child that child's request."""
        adopt_orphans()
        handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        wakeup = signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        try:
            while ready := self._wait():
                if self._woken in ready:
                    self._woken.recv(4096)
                    self._reap()
                for sock in [each for each in self._sockets if each in ready]:
                    if pid := self._sockets.pop(sock):
                        kill_group(pid)
                    sock.close()
                if self._listener in ready and (forked := self._accept()):
                    return forked
            self._end()
            return None
        finally:
            signal.set_wakeup_fd(wakeup)
            signal.signal(signal.SIGCHLD, handler)
            for each in (self._listener, self._woken, self._wake, *self._sockets):
                each.close()

    def _wait(self) -> list[socket.socket]:
        sockets, poll = {each.fileno(): each for each in (self._listener, self._woken, *self._sockets)}, select.poll()
        for descriptor in sockets:
            poll.register(descriptor, select.POLLIN)
        return [sockets[descriptor] for descriptor, _ in poll.poll(None if self._sockets else 0)]

    def _accept(self) -> tuple[SpawnRequest, list[int]] | None:
        sock, descriptors = self._listener.accept()[0], list[int]()
        self._sockets[sock] = None
        with contextlib.suppress(ConnectionError, ValueError, struct.error):  # the client has gone, which shows next
            head, descriptors, _, _ = socket.recv_fds(sock, NUMBER.size, 4)
            with sock.makefile("rb") as file:
                request = json.loads(file.read(NUMBER.unpack(head)[0]))
            pid = self._start(request, descriptors) if request else os.getpid()
            if pid == 0:
                return request, descriptors
            if request:
                self._children.add(pid)
                self._sockets[sock] = pid if request["role"] == "trial" else None
            sock.sendall(NUMBER.pack(pid))
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _reap(self) -> None:
        """A running child adopts its own orphans, so any other that comes here is left over from one that ended."""
        for pid in list(self._children):
            found, status = os.waitpid(pid, os.WNOHANG)
            if not found:
                continue
            self._children.remove(pid)
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            while strays := _children() - self._children:
                for stray in strays:
                    os.kill(stray, signal.SIGKILL)
                    os.waitpid(stray, 0)
            for sock in [sock for sock, child in self._sockets.items() if child == pid]:
                self._sockets[sock] = None
                with contextlib.suppress(OSError):
                    sock.sendall(NUMBER.pack(os.waitstatus_to_exitcode(status)))

    def _end(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._listener.getsockname())
        self._listener.close()
        deadline = time.monotonic() + _SECONDS_TO_TIDY
        while self._children:
            for pid in self._children if time.monotonic() > deadline else ():
                kill_group(pid)
            time.sleep(0.005)
            self._reap()


_OURS = os.path.abspath(f"{__file__}/../../../..")
# Our own packages come from where the driver has them, and nothing else does.
_ENTRY = """import sys
sys.path.insert(0, sys.argv[1]); import sweeps, trainables; del sys.path[0]
from sweeps.worker.process import main; main()"""


def _new_interpreter(request: SpawnRequest, descriptors: list[int]) -> int:
    output, channel, errors = descriptors
    environment = request.pop("environment")
    # A trial's own variables name site/sitecustomize.py, which is meant for its children.
    starting = {name: value for name, value in environment.items() if name != "SWEEPS_NOTES"}
    command = [
        sys.executable,
        "-P",
        "-u",
        "-c",
        _ENTRY,
        _OURS,
        json.dumps(request),
        environment["SWEEPS_NOTES"],
        str(channel),
    ]
    process = subprocess.Popen(
        command, stdout=output, stderr=errors, pass_fds=[channel], env=starting, start_new_session=True
    )
    process.returncode = 0  # so that only `Server` waits for it
    return process.pid


if __name__ == "__main__" and os.fork() == 0:  # away from its parent, whose children Ray may end
    Server(int(sys.argv[1]), _new_interpreter).serve()
    shutil.rmtree(sys.argv[2], ignore_errors=True)
