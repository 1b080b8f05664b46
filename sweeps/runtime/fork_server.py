"""Starts a private Ray's workers as forks of one process that has already imported torch and Ray.

Those imports are most of a sweep's start-up, and each of Ray's worker processes would repeat them. Ray runs this file
in place of its worker command, so it imports only the standard library. tests/test_ray_private.py pins that command.
"""

import json
import os
import socket
import sys

_CONTEXT = "--serialized-runtime-env-context="
_LANGUAGE = "--language="
_PR_SET_PDEATHSIG = 1


def request_worker(address: str, command: list[str]) -> None:
    """Stands in for `command`, which is `python setup_worker.py default_worker.py FLAGS`, until the worker ends."""
    context = json.loads(next((each.removeprefix(_CONTEXT) for each in command if each.startswith(_CONTEXT)), "{}"))
    variables = context.pop("env_vars", {})
    other_python = context.pop("py_executable", command[0]) != command[0]
    needs_setup = other_python or any(context.values()) or any("$" in value for value in variables.values())
    if not (needs_setup or any(name.startswith(("PYTHON", "LD_")) for name in variables)):
        arguments = [each for each in command[2:] if not each.startswith((_CONTEXT, _LANGUAGE))]
        request = json.dumps([arguments, os.environ | variables]).encode() + b"\n"
        try:
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(address)
                socket.send_fds(line, [b"."], [1, 2])
                line.sendall(request)
                if line.recv(1):
                    line.recv(1)  # returns when the worker has ended
                    return
        except OSError:
            pass  # the server is gone, and the worker starts the slow way
    os.execv(command[0], command)


def serve(listening: int, modules: list[str]) -> None:
    """Ends when its standard input closes, as it does when the driver ends."""
    import gc
    import importlib
    import select
    import shutil
    import signal

    gc.disable()  # collecting is a fifth of an import's time
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=listening) as server:
        while sys.stdin not in select.select([sys.stdin, server], [], [])[0]:
            line = server.accept()[0]
            if os.fork() == 0:
                break
            line.close()
        else:  # the driver was killed, and left Ray's folder behind
            shutil.rmtree(os.path.dirname(server.getsockname()), ignore_errors=True)
            os._exit(0)
    _become_worker(line)


def _end_with_parent() -> None:
    import ctypes
    import signal

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _become_worker(line: socket.socket) -> None:
    import runpy
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _end_with_parent()
    os.setpgid(0, 0)  # Ray ends a worker's whole process group with it
    outputs = socket.recv_fds(line, 1, 2)[1]
    for target, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    with line.makefile("rb") as file:
        sys.argv, environment = json.loads(file.readline())
    os.environ.update(environment)
    line.sendall(b".")
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]), sys.argv[3:])
    elif sys.argv[1] == "tie":
        _end_with_parent()
        os.execv(sys.argv[2], sys.argv[2:])
    else:
        request_worker(sys.argv[2], sys.argv[3:])
