import json
import shutil
import subprocess
from importlib.resources import files

import jsonschema
import kubernetes_validate
import pytest
import yaml

from benchmarks.harness import ROOT

CLUSTER = ROOT / "cluster"


def test_the_launcher_file_fits_rays_schema():
    config = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert all(each["node_config"]["SecurityGroupIds"] for each in config["available_node_types"].values())


class Host:
    """Stands for ssh to a machine with Docker and a GPU, on which the image has the Dockerfile's variables."""

    def __init__(self):
        lines = (CLUSTER / "Dockerfile").read_text().splitlines()
        self.image = [each for line in lines if line.startswith("ENV ") for each in line.split()[1:]]
        self.commands = []

    def check_output(self, command, **_):
        self.commands.append(text := " ".join(command))
        answers = {
            "command -v docker": "/usr/bin/docker",
            ".Config.Env": json.dumps(self.image),
            ".State.Running": "false",
            ".Runtimes": "nvidia-container-runtime",
            "printenv HOME": "/home/ray",
            "/proc/meminfo": "MemAvailable: 1000000 kB",
        }
        return next((answer for asked, answer in answers.items() if asked in text), "").encode()

    check_call = check_output


def test_the_launchers_own_commands_give_a_worker_its_token_and_its_gpu(monkeypatch):
    from ray.autoscaler._private import commands, updater, util
    from ray.autoscaler.node_provider import NodeProvider

    class Provider(NodeProvider):
        internal_ip = lambda self, node: "127.0.0.1"  # noqa: E731
        node_tags = lambda self, node: {}  # noqa: E731
        is_terminated = set_node_tags = lambda *_: None

    monkeypatch.setenv("RAY_AUTH_TOKEN", "secret")
    config, host = util.prepare_config(yaml.safe_load((CLUSTER / "aws.yaml").read_text())), Host()
    with commands._add_auth_token_file_mount(config, False)[0]:
        updater.NodeUpdater(
            *("node", config["provider"], Provider({}, "name"), config["auth"], "name", config["file_mounts"]),
            *(config["initialization_commands"], config["worker_setup_commands"]),
            *(util.with_head_node_ip(config["worker_start_ray_commands"], "10.0.0.1"), "hash", "hash", False),
            node_resources=config["available_node_types"]["gpu"]["resources"],
            process_runner=host,
            docker_config=config["docker"],
            auth_mode=config["auth_mode"],
        ).do_update()
    (start,), (join,) = ([each for each in host.commands if word in each] for word in ("docker run", "ray start"))
    assert ":/home/ray/.ray/auth_token " in start
    assert "--runtime=nvidia" in start and "NVIDIA_VISIBLE_DEVICES=all" in host.image
    assert all(each in join for each in ("RAY_AUTH_MODE=token", "RAY_HEAD_IP=10.0.0.1", "GPU"))
    # The head runs these itself, from within the image.
    assert {each.split()[0] for each in host.commands} == {"ssh", "rsync"}
    assert {"openssh-client", "rsync", "boto3"} <= set((CLUSTER / "Dockerfile").read_text().split())


def test_the_ray_jobs_pods_and_policy_fit_the_kubernetes_schema():
    job, policy = yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    templates = [job["spec"]["submitterPodTemplate"], *(each["template"] for each in groups)]
    for resource in (policy, *({"apiVersion": "v1", "kind": "Pod", **each} for each in templates)):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    secret = cluster["authOptions"]["secretName"]
    assert f"secret generic {secret} --from-literal=auth_token=" in (CLUSTER / "rayjob.yaml").read_text()
    assert all(each["template"]["spec"]["containers"][0]["envFrom"] for each in groups)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_shell_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", ROOT / ".ci/run"], check=True)


def test_the_dockerfile_copies_what_exists():
    lines = [line.split() for line in (CLUSTER / "Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    assert {"sweeps", "trainables", "pyproject.toml"} <= (sources := {name for line in lines for name in line[1:-1]})
    assert all((ROOT / name).exists() for name in sources)
