"""Starting and ending the process that Ray runs in. This imports little, so that the command can start it first."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection

from sweeps.python_path import with_our_root
from sweeps.worker.forking.scratch import PrivateFolder

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "NCCL_SOCKET_IFNAME": "lo"}
_PRIVATE_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what makes Ray listen on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build an environment for each worker
    **ON_LOOPBACK,
}
_ENGINE_SETTINGS = {"RAY_enable_metrics_collection": "0", "RAY_task_events_report_interval_ms": "0"}
_ahead: list["EngineProcess"] = []


def cluster_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


class EngineProcess:
    """It imports Ray, and then waits to be told where to connect."""

    def __init__(self, environment: dict[str, str], is_private: bool) -> None:
        self.environment, self._scratch = environment, PrivateFolder()
        own = {"PYTHONPATH": with_our_root(os.environ.get("PYTHONPATH")), "OMP_NUM_THREADS": "1"}
        own |= _ENGINE_SETTINGS if is_private else {}
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        command = [sys.executable, "-P", "-u", "-m", "sweeps.backends.ray.engine"]
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), self._scratch.path],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=environment | own,
                start_new_session=True,  # so that Ctrl-C does not end Ray before the sweep has
            )
        self.channel = Connection(ours.detach())

    def end(self, seconds: float = 0) -> bytes:
        """Gives what it printed. It ends its Ray when the channel closes, as that does when the driver is killed."""
        if self._log.closed:
            return b""
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._scratch.remove()
        with self._log:
            self._log.seek(0)
            return self._log.read()


def first_engine(cluster: str | None) -> EngineProcess:
    if _ahead:
        return _ahead.pop()
    if cluster:
        return EngineProcess(dict(os.environ), is_private=False)
    users = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    return EngineProcess(users | _PRIVATE_SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}, is_private=True)


@contextlib.contextmanager
def engine_ahead(address: str | None) -> Iterator[None]:
    """Ray's import then runs beside the driver's own, and beside the reading of the sweep file."""
    _ahead.append(first_engine(cluster_address(address)))
    try:
        yield
    finally:
        while _ahead:
            _ahead.pop().end()
