"""Starting a private Ray, or joining a cluster."""

import contextlib
import json
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import ray

from sweeps.backends.ray import private
from sweeps.backends.ray.protocol import LENDER, USERS_HOME, Connect, Join, Listen
from sweeps.errors import InputError

_CONNECT_SECONDS = 10
_LENDERS_STORE = 2**29  # bytes. Ray would take a third of the machine's memory, whatever the job was given


def connect(wanted: Connect, scratch: str, may_use_threads: Callable[[], None]) -> str:
    """Gives the address of Ray's head."""
    with contextlib.ExitStack() as stack:
        if wanted.address is None and sys.platform == "linux":
            private.start_lean(stack, scratch, wanted.grouped, _import_train)
        may_use_threads()
        if wanted.address is None:
            _start(scratch, wanted.listen)
        else:
            _join(wanted.address, wanted.runtime_env)
    return str(ray.get_runtime_context().gcs_address)


def _import_train() -> None:
    import ray.train.v2.api.data_parallel_trainer  # noqa: F401

    import sweeps.backends.ray.group  # noqa: F401


def run_node(wanted: Join, scratch: str, may_use_threads: Callable[[], None]) -> None:
    """As `ray start --block`, with no fixed port or folder, so that several lenders can share a machine."""
    from ray.scripts.scripts import cli

    counts = private.corrected_counts() | ({"num_cpus": wanted.cpus} if wanted.cpus else {})
    flags = {"address": wanted.address, "node_ip_address": wanted.own_address, "node_name": LENDER + wanted.name}
    flags |= {"temp_dir": f"{scratch}/ray", "object_store_memory": str(_LENDERS_STORE), "resources": '{"TPU": 0}'}
    flags |= dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), "0")
    words = [f"--{name.replace('_', '-')}={value}" for name, value in (flags | counts).items()]
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            private.start_lean(stack, scratch, wanted.grouped, _import_train)
        may_use_threads()
        cli(["start", "--block", "--disable-usage-stats", *words])


def _start(scratch: str, listen: Listen | None) -> None:
    """Ray's head asks cloud metadata addresses where it runs, unless its HOME holds ray_bootstrap_config.yaml."""
    node = private.corrected_counts()
    if listen:
        node |= {"_node_ip_address": listen.address} | ({"num_cpus": 0, "num_gpus": 0} if listen.head_only else {})
    home = Path(scratch, "home")
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with contextlib.suppress(OSError):  # the rest is the user's, for packages and credentials
        for each in Path.home().iterdir():
            if not (home / each.name).exists():
                (home / each.name).symlink_to(each)
    with mock.patch.dict(os.environ, {USERS_HOME: str(Path.home())}, HOME=str(home)):
        ray.init(
            "local",
            **node,
            include_dashboard=False,
            resources={"TPU": 0},  # on a TPU host, Ray would ask the metadata address about it
            log_to_driver=False,
            logging_level=logging.WARNING,
            _temp_dir=f"{scratch}/ray",  # Ray opens this folder to every user, so it lies inside a private one
        )


def _join(address: str, runtime_env: dict | None) -> None:
    if "://" in address:
        raise InputError(
            f"{address}: give the head's host:port, as `ray start` prints it. "
            "From outside the cluster, use `ray job submit`."
        )
    try:
        _greet(address)
        # Our own code travels too, so that the nodes run the driver's release.
        in_job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
        own = dict(runtime_env or {}) if not in_job else {}
        if "py_modules" not in in_job:
            ours = [str(Path(__file__).parents[3] / name) for name in ("sweeps", "trainables")]
            own["py_modules"] = [*own.get("py_modules", ()), *ours]
        ray.init(address, logging_level=logging.WARNING, runtime_env=own)
    except ray.exceptions.AuthenticationError:
        raise InputError(
            f"the cluster at {address} needs its token, and none or a wrong one was given. "
            "Set RAY_AUTH_TOKEN to it, or copy ~/.ray/auth_token from the head."
        ) from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or "no answer"
        raise InputError(
            f"cannot join a Ray cluster at {address} ({reason}). Check the address with `ray status`, "
            "and run this on one of the cluster's nodes or through `ray job submit`. "
            "With no --address and no RAY_ADDRESS it runs on this machine."
        ) from None


def _greet(address: str) -> None:
    """`ray.init` itself would try for minutes."""
    answer: Future[None] = Future()

    def ask() -> None:
        try:
            if address != "auto":
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            private.greet_cluster(address, _CONNECT_SECONDS)
            answer.set_result(None)
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    answer.result(_CONNECT_SECONDS + 2)
