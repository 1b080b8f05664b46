"""Hosts on a network of their own, with no route off it."""

import contextlib
import os
import secrets
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Launch
from tests.helpers import finish, wait_until

HEAD, SECOND, THIRD = "10.213.0.1", "10.213.0.2", "10.213.0.3"
RAY = Path(sys.executable).with_name("ray")


class Hosts(contextlib.ExitStack):
    def __init__(self, scratch):
        super().__init__()
        self.scratch, self._names = (
            scratch,
            {host: f"sweeps-{os.getpid()}-{host[-1]}" for host in (HEAD, SECOND, THIRD)},
        )
        self.env = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            "GLOO_SOCKET_IFNAME": "wire",
            "AWS_ENDPOINT_URL": f"http://{HEAD}:8333",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(8),
        }

    def connect(self):
        def ip(command):
            subprocess.run(["ip", *command.split()], check=True)

        for name in self._names.values():
            ip(f"netns add {name}")
            self.callback(ip, f"netns delete {name}")
        ip(f"-n {(head := self._names[HEAD])} link add wire type bridge")
        for host in (SECOND, THIRD):
            ip(f"link add to{host[-1]} netns {head} type veth peer name wire netns {self._names[host]}")
            ip(f"-n {head} link set to{host[-1]} master wire up")
        for host, name in self._names.items():
            for command in (f"address add {host}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {command}")

    def launch(self, host, *command, **options):
        return Launch(["ip", "netns", "exec", self._names[host], *command], env=self.env, **options)

    def serve(self, host, name, ready, *command, hidden=()):
        """With process ids of its own, so that killing it ends all that it started."""
        log, mounts = self.scratch / f"{name}.log", "".join(f"mount -t tmpfs tmpfs {each} && " for each in hidden)
        contained = [
            "unshare",
            "--pid",
            "--fork",
            "--mount-proc",
            "--kill-child",
            "sh",
            "-c",
            f'{mounts}exec "$@"',
            "sh",
        ]
        with open(log, "w") as file:
            launch = self.enter_context(self.launch(host, *contained, *command, stdout=file, stderr=file, cwd="/"))
        wait_until(lambda: ready in log.read_text() or launch.poll() is not None)
        assert ready in log.read_text(), log.read_text()
        return launch

    def stop_s3(self):
        for process in self.s3.processes():
            if process.name() == "weed":
                process.terminate()
        wait_until(lambda: self.s3.poll() is not None)

    def start_s3(self):
        (self.scratch / "s3").mkdir(exist_ok=True)
        options = [
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=20",
            f"-dir={self.scratch / 's3'}",
        ]
        self.s3 = self.serve(
            HEAD, "s3", "Start Seaweed S3 API Server", self.weed, "server", "-s3", f"-ip={HEAD}", *options
        )

    def make_bucket(self, bucket):
        options = {
            "endpoint_override": self.env["AWS_ENDPOINT_URL"],
            "region": "us-east-1",
            "allow_bucket_creation": True,
        }
        script = f"import pyarrow.fs; pyarrow.fs.S3FileSystem(**{options}).create_dir({bucket!r})"
        finish(self.launch(HEAD, sys.executable, "-c", script))

    def start_node(self, host, hidden=()):
        role = (
            ["--head", "--include-dashboard=false", f"--temp-dir={self.scratch}/ray"]
            if host == HEAD
            else [f"--address={HEAD}:6379"]
        )
        command = [
            RAY,
            "start",
            *role,
            f"--node-ip-address={host}",
            "--num-cpus=1",
            "--object-store-memory=100000000",
            "--block",
        ]
        return self.serve(
            host,
            host,
            "Ray runtime started",
            "env",
            "--unset=PYTHONPATH",
            "PYTHONUNBUFFERED=1",
            *command,
            hidden=hidden,
        )
