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
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build an environment for each worker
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


def own_ray_settings(token: str, listens: bool) -> dict[str, str]:
    """The environment of a node of the sweep's own Ray."""
    users = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    # On any system, this is what makes Ray listen on loopback.
    reach = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(listens))} | ({} if listens else ON_LOOPBACK)
    return users | _PRIVATE_SETTINGS | reach | {"RAY_AUTH_TOKEN": token}


def first_engine(cluster: str | None, listens: bool = False) -> EngineProcess:
    if _ahead:
        return _ahead.pop()
    if cluster:
        return EngineProcess(dict(os.environ), is_private=False)
    token = (listens and os.environ.get("RAY_AUTH_TOKEN")) or secrets.token_hex(32)
    return EngineProcess(own_ray_settings(token, listens), is_private=True)


@contextlib.contextmanager
def engine_ahead(address: str | None, listens: bool) -> Iterator[None]:
    """Ray's import then runs beside the driver's own, and beside the reading of the sweep file."""
    _ahead.append(first_engine(None if listens else cluster_address(address), listens))
    try:
        yield
    finally:
        while _ahead:
            _ahead.pop().end()
