"""The part of a launch that needs Ray."""

import contextlib
import importlib
import os
import secrets
import threading

import ray

from sweeps.record.folder import Recorder
from sweeps.runtime import ray_private
from sweeps.runtime.cluster import Cluster
from sweeps.runtime.conductor import Conductor
from sweeps.runtime.connection import joined_ray, private_ray
from sweeps.runtime.display import Display
from sweeps.runtime.job import PROBE_FILE, Context
from sweeps.runtime.local import LocalSite, cluster_address
from sweeps.runtime.logs import ray_log
from sweeps.runtime.shipping import Shipment, small_files
from sweeps.runtime.signals import Interrupts
from sweeps.spec.sweep import Sweep

# Where the results are. Credentials do not travel: each node has its own.
_FORWARDED = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
)


def run_on_ray(
    conductor: Conductor, recorder: Recorder, where: LocalSite | str | None, display: Display, interrupts: Interrupts
) -> None:
    """`where` is this machine, made ready for a private Ray, or the address that the user gave."""
    sweep, private = conductor.sweep, isinstance(where, LocalSite)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(ray_log(recorder))
        stack.enter_context(ray_private.no_automatic_start())
        # Ray's start is mostly waiting for its processes, and importing Tune fills that time.
        _import_ahead("sweeps.runtime.tuner")
        if isinstance(where, LocalSite):
            stack.enter_context(private_ray(where, log))
        elif (address := cluster_address(where)) and not ray.is_initialized():
            stack.enter_context(joined_ray(address))
        cluster = Cluster(sweep, private, display.say)
        stack.callback(cluster.leave)
        context = make_context(sweep, recorder, private, display)
        cluster.check(context)
        from sweeps.runtime.tuner import Drive, run_tuner

        if private and not cluster.sizing.grouped:
            stack.enter_context(ray_private.actors_without_runtime_env())
        # And this fills the wait for the workers.
        stack.callback(_import_ahead("sweeps.findings.reports").join)
        interrupts.defer()
        with display.following(conductor):
            run_tuner(
                Drive(conductor, cluster, display, lambda: interrupts.received is not None),
                context,
                recorder.folder,
                recorder.launch,
            )


def _import_ahead(module: str) -> threading.Thread:
    thread = threading.Thread(target=importlib.import_module, args=(module,), daemon=True)
    thread.start()
    return thread


def make_context(sweep: Sweep, recorder: Recorder, private: bool, display: Display) -> Context:
    others, too_large = ({}, []) if private else small_files(sweep.workdir)
    if too_large:
        named = ", ".join(too_large[-3:]) + (f" and {len(too_large) - 3} more" if len(too_large) > 3 else "")
        display.say(
            f"Too large to travel to nodes that cannot see {sweep.workdir}: {named}. Keep large data on shared storage."
        )
    # An installed task is imported where it is installed.
    travels = os.path.isabs(sweep.code.name) or (sweep.code.file and sweep.code.file.is_relative_to(sweep.workdir))
    code = {str(path): source for path, source in sweep.code.files.items()} if travels else {}
    probe = secrets.token_hex(8).encode()
    recorder.folder.write(PROBE_FILE, probe)
    forwarded = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
    shipment = Shipment(sweep.code.name, str(sweep.workdir), code, others)
    return Context(recorder.folder.location, probe, shipment, forwarded, private)
