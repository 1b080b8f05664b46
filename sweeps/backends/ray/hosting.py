"""A host inside a Ray actor, whether that is a Tune actor or a Train worker."""

import os
from collections.abc import Sequence
from functools import cache

import ray

from sweeps.backends.ray.protocol import USERS_HOME, Context
from sweeps.messages import Job
from sweeps.worker import hooks
from sweeps.worker.assignment import Placement
from sweeps.worker.code import write_whole
from sweeps.worker.gpus import HIDDEN, hidden_at_import, showing
from sweeps.worker.host import Host


def new_host(context: Context) -> Host:
    if USERS_HOME in os.environ and not context.private:
        os.environ["HOME"] = os.environ.pop(USERS_HOME)
    running = ray.get_runtime_context()
    host = Host(context.code, context.output, "" if context.private else running.get_node_id())
    write_whole(host.templates.ray_file, running.gcs_address.encode())
    return host


def gpu_ids() -> list[str]:
    return list(map(str, ray.get_gpu_ids()))


def place(job: Job, host: Host, seen: Sequence[str] = ()) -> Placement:
    """The node and the devices that Ray has given this actor. `seen` are the GPUs of all the job's ranks there."""
    running, node = ray.get_runtime_context(), ray.util.get_node_ip_address()
    environment = {"RAY_ADDRESS": running.gcs_address, hooks.RAY: running.gcs_address}
    if not job.gpus:
        return Placement(node, devices=hidden_at_import(), environment=environment | HIDDEN)
    own, resources = gpu_ids(), _node_resources()
    cores = max(int(resources["CPU"] * job.gpus / resources["GPU"] if job.has_auto_cpus else job.cpus), 1)
    # On a cluster, Ray itself sets this variable.
    chosen = (host.templates.code.environment or {}).get("OMP_NUM_THREADS", "")
    return Placement(
        node,
        gpu_index=(seen or own).index(own[0]),
        gpus={gpu: f"{running.get_node_id()}/{gpu}" for gpu in own},
        cores=cores,
        threads=int(chosen) if job.has_auto_cpus and chosen.isdigit() else cores,
        devices=showing(seen or own),
        environment=environment,
    )


@cache
def _node_resources() -> dict[str, float]:
    own = ray.get_runtime_context().get_node_id()
    return dict(next(node["Resources"] for node in ray.nodes() if node["NodeID"] == own))
