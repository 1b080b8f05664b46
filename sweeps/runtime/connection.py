"""Starting a private Ray, or joining a cluster."""

import contextlib
import gc
import json
import logging
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import IO

import ray

from sweeps.errors import InputError, SweepError
from sweeps.runtime import ray_private
from sweeps.runtime.local import LocalSite

_CONNECT_SECONDS = 10
_LONGEST_WORKER_LOG = 2**20


@contextlib.contextmanager
def private_ray(site: LocalSite, log: IO[str]) -> Iterator[None]:
    """A Ray on loopback, with a token of its own, that ends with the block or with this process."""
    ray_private.forget_token()
    try:
        with ray_private.lean_local_start(site.prefixes, runtime_envs=site.grouped):
            try:
                ray.init(
                    "local",
                    include_dashboard=False,
                    resources={"TPU": 0},  # on a TPU host, Ray would ask the metadata address about it
                    log_to_driver=False,
                    logging_level=logging.WARNING,
                    _temp_dir=site.scratch,
                )
            except Exception as error:
                raise SweepError(f"Ray did not start: {error}") from None
        yield
    finally:
        _shut_down()
        ray_private.forget_token()
        _copy_worker_output(Path(site.scratch, "session_latest", "logs"), log)


def _shut_down() -> None:
    """If a collection in another thread frees one of Ray's handles meanwhile, Ray ends the whole process."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if collecting:
            gc.enable()


def _copy_worker_output(logs: Path, log: IO[str]) -> None:
    for path in sorted(logs.glob("worker-*")):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(max(0, path.stat().st_size - _LONGEST_WORKER_LOG))
            lines = [
                line
                for line in file.read().decode(errors="replace").splitlines()
                if not line.startswith((":job_id:", ":actor_name:", ":task_name:"))
            ]
            if lines:
                print(f"--- process {path.stem.rpartition('-')[2]}, std{path.suffix[1:]}", *lines, sep="\n", file=log)


@contextlib.contextmanager
def joined_ray(address: str) -> Iterator[None]:
    if "://" in address:
        raise InputError(
            f"{address}: give the head's host:port, as `ray start` prints it. "
            "From outside the cluster, use `ray job submit`."
        )
    try:
        _greet(address)
        # Our own code travels too, so that the nodes run the driver's release.
        in_job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
        own = (
            {}
            if "py_modules" in in_job
            else {"py_modules": [str(Path(__file__).parents[2] / name) for name in ("sweeps", "trainables")]}
        )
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
    try:
        yield
    finally:
        _shut_down()


def _greet(address: str) -> None:
    """`ray.init` itself would try for minutes."""
    answer: Future[None] = Future()

    def ask() -> None:
        try:
            resolved = ray_private.resolve_address(address) or address
            host, _, port = resolved.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            ray_private.greet_cluster(resolved, _CONNECT_SECONDS)
            answer.set_result(None)
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    answer.result(_CONNECT_SECONDS + 2)
