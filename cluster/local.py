"""A small Ray cluster of several nodes on this machine, on loopback and with a token. Ctrl-C ends it.

python cluster/local.py --nodes 2 --cpus 1
"""

import argparse
import os
import secrets
import signal
import tempfile
from pathlib import Path
from unittest import mock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, help="beside the head, which trains nothing")
    parser.add_argument("--cpus", type=int, default=1, help="on each node")
    parser.add_argument("--gpus", type=int, default=0, help="declared on the first node")
    parser.add_argument("--dashboard-port", type=int, help="for `ray job submit`, which needs the `cluster` extra")
    arguments = parser.parse_args()
    token = os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Ray reads these at its import. On any system, the second makes it listen on loopback alone.
    os.environ.update(RAY_AUTH_MODE="token", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        # The head notes its address in Ray's default folder, which it does not make, and which other Rays read.
        os.environ["RAY_TMPDIR"] = scratch
        Path(scratch, "ray").mkdir()
        cluster = Cluster()
        try:
            # Without this file in its HOME, the head asks cloud metadata addresses where it runs.
            Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
            with mock.patch.dict(os.environ, HOME=scratch):
                port = arguments.dashboard_port
                cluster.add_node(num_cpus=0, temp_dir=scratch, include_dashboard=bool(port), dashboard_port=port)
            # Where a job's node does not name its cluster, `ray job submit` joins any Ray that runs on this machine.
            for folder in (Path(scratch), *(Path(scratch, str(index)) for index in range(arguments.nodes))):
                folder.mkdir(exist_ok=True)
                (folder / "ray_current_cluster").write_text(cluster.address)
            for index in range(arguments.nodes):
                # In a folder that they shared, each node would replace the code that the others had unpacked.
                cluster.add_node(
                    num_cpus=arguments.cpus, num_gpus=0 if index else arguments.gpus, temp_dir=f"{scratch}/{index}"
                )
            loopback = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"
            print(
                f"export RAY_ADDRESS={cluster.address} RAY_AUTH_MODE=token RAY_AUTH_TOKEN={token} {loopback}",
                flush=True,
            )
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            signal.pause()
        except KeyboardInterrupt:
            pass
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
