"""Getting this machine ready for a private Ray. It imports no Ray, so that workers get ready while the driver does."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sweeps.runtime.sizing import Sizing

_PRIVATE_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what makes Ray listen on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "PL_DISABLE_FORK": "1",  # as Tune sets it for its actors
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_FORK_SERVER = str(Path(__file__).with_name("fork_server.py"))
_HELPER = [sys.executable, "-I", "-S", _FORK_SERVER]
_WORKER_MODULES = ["sweeps.runtime.worker", "sweeps.runtime.trainable"]
_GROUP_MODULES = ["sweeps.runtime.group", "ray.train.torch", "torch._dynamo"]  # DDP imports the last


@dataclass(frozen=True)
class LocalSite:
    scratch: str
    grouped: bool
    prefixes: dict[str, list[str]]
    """What goes before Ray's own command for a `python_worker`, and for its `runtime_env_agent`."""


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def cluster_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


def needs_private_ray(address: str | None) -> bool:
    return cluster_address(address) is None and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())


@contextlib.contextmanager
def local_site(sizing: Sizing) -> Iterator[LocalSite]:
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])])
    settings = _PRIVATE_SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "PYTHONPATH": paths}
    with contextlib.ExitStack() as stack:
        # A socket's path may have about 100 characters, which a long TMPDIR would use up.
        scratch = tempfile.mkdtemp(prefix="sweeps-", dir=None if len(tempfile.gettempdir()) < 16 else "/tmp")
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.enter_context(environment(settings))
        prefixes = {}
        if sys.platform == "linux":  # macOS's system libraries do not survive a fork
            # `ray.init` would wait for workers started ahead, and a fork is quick anyway.
            stack.enter_context(
                environment({"RAY_prestart_worker_first_driver": "0", "RAY_enable_worker_prestart": "0"})
            )
            stack.enter_context(_fork_server(f"{scratch}/forks", sizing))
            prefixes["python_worker"] = [*_HELPER, "request", f"{scratch}/forks"]
            # After a kill, the agent would try for a minute to tell the dead Ray about it.
            prefixes["runtime_env_agent"] = [*_HELPER, "tie"]
        yield LocalSite(scratch, sizing.grouped, prefixes)


@contextlib.contextmanager
def _fork_server(address: str, sizing: Sizing) -> Iterator[None]:
    modules = _WORKER_MODULES + (_GROUP_MODULES if sizing.grouped else [])
    threads = max(1, int(min(shape.cpus for shape in sizing.shapes)))  # NumPy reads this once, at its import
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(address)
        listening.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", _FORK_SERVER, "serve", str(listening.fileno()), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # if an import fails, workers start the slow way and say why
            pass_fds=[listening.fileno()],
            env={"OMP_NUM_THREADS": str(threads)} | os.environ,
            start_new_session=True,
        )
    with server:
        try:
            yield
        finally:
            server.kill()
