"""A host inside a Ray actor, whether that is a Tune actor or a Train worker."""

import ray

from sweeps.backends.ray.protocol import Context
from sweeps.messages import Job
from sweeps.worker import hooks
from sweeps.worker.assignment import Placement
from sweeps.worker.gpus import HIDDEN, hidden_at_import, visible_gpus
from sweeps.worker.host import Host
from sweeps.worker.provenance.code import write_whole


def new_host(context: Context) -> Host:
    running = ray.get_runtime_context()
    host = Host(context.code, context.output, "" if context.private else running.get_node_id())
    write_whole(host.templates.ray_file, running.gcs_address.encode())
    return host


def place(job: Job) -> Placement:
    """The node and the devices that Ray has given this actor for the job."""
    visible = visible_gpus() if job.gpus else hidden_at_import()
    own = str(ray.get_gpu_ids()[0]) if job.gpus and ray.get_gpu_ids() else None
    devices = next(iter(visible.values()), "").split(",")
    address = ray.get_runtime_context().gcs_address
    return Placement(
        ray.util.get_node_ip_address(),
        gpu_index=devices.index(own) if own in devices else 0,
        devices=visible,
        environment={"RAY_ADDRESS": address, hooks.RAY: address} | ({} if job.gpus else HIDDEN),
    )
