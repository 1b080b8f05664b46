"""Starts a private Ray's workers as forks of one process that has already imported Ray and Tune.

Each worker would repeat those imports. Ray runs this file in place of its worker command, so it imports only the
standard library. tests/test_ray_private.py pins that command.
"""

import contextlib
import json
import os
import socket
import sys
import time
from collections.abc import Callable

_CONTEXT = "--serialized-runtime-env-context="
_LANGUAGE = "--language="
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_COME_UP = 5


def request_worker(address: str, command: list[str]) -> None:
    """Stands in for `command`, which is `python setup_worker.py default_worker.py FLAGS`, until the worker ends."""
    context = json.loads(next((each.removeprefix(_CONTEXT) for each in command if each.startswith(_CONTEXT)), "{}"))
    variables = context.pop("env_vars", {})
    other_python = context.pop("py_executable", command[0]) != command[0]
    needs_setup = other_python or any(context.values()) or any("$" in value for value in variables.values())
    needs_setup = needs_setup or any(name.startswith(("PYTHON", "LD_")) for name in variables)
    if not (needs_setup or os.path.exists(f"{address}.broken")):
        arguments = [each for each in command[2:] if not each.startswith((_CONTEXT, _LANGUAGE))]
        request = json.dumps([arguments, os.environ | variables]).encode() + b"\n"
        try:
            with socket.socket(socket.AF_UNIX) as sock:
                sock.connect(address)
                socket.send_fds(sock, [b"."], [1, 2])
                sock.sendall(request)
                if sock.recv(1) != b"!":  # which comes when the worker has ended
                    return
            open(f"{address}.broken", "w").close()
        except OSError:
            pass  # the server is gone, and the worker starts the slow way
    os.execv(command[0], command)


def start(address: str, preload: Callable[[], None]) -> list[str]:
    """Forks the server, which ends with this process. Gives what goes before Ray's worker command."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen(socket.SOMAXCONN)
        if os.fork() == 0:
            try:
                _end_with_parent()
                preload()
                sock = _serve(server)
                server.close()
                _become_worker(sock)
            except SystemExit as ending:
                os._exit(int(bool(ending.code)))
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            os._exit(0)
    return [sys.executable, "-I", "-S", __file__, address]


def _serve(server: socket.socket) -> socket.socket:
    """Returns in each worker. Some releases of Ray cannot be forked, which shows only when a worker crashes."""
    import select
    import signal

    workers: dict[int, tuple[socket.socket, float]] = {}
    while True:
        if select.select([server], [], [], 0.1)[0]:
            sock = server.accept()[0]
            if (pid := os.fork()) == 0:
                for other, _ in workers.values():
                    other.close()
                return sock
            workers[pid] = sock, time.monotonic()
        while workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            sock, began = workers.pop(ended[0])
            crashed = os.waitstatus_to_exitcode(ended[1]) not in (0, -signal.SIGKILL, -signal.SIGTERM, signal.SIGTERM)
            with sock:
                if crashed and time.monotonic() - began < _SECONDS_TO_COME_UP:
                    print("ray-sweeps: going without forked Ray workers (one crashed at its start).", file=sys.stderr)
                    with contextlib.suppress(OSError):
                        sock.sendall(b"!")


def _end_with_parent() -> None:
    import ctypes
    import signal

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _become_worker(sock: socket.socket) -> None:
    import runpy

    _end_with_parent()
    os.setpgid(0, 0)  # Ray ends a worker's whole process group with it
    outputs = socket.recv_fds(sock, 1, 2)[1]
    for target, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    with sock.makefile("rb") as file:
        sys.argv, environment = json.loads(file.readline())
    os.environ.update(environment)
    sock.close()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    request_worker(sys.argv[1], sys.argv[2:])
