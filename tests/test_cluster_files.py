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
    assert all("RAY_AUTH_MODE=token" in config[f"{role}_start_ray_commands"][-1] for role in ("head", "worker"))


def test_the_ray_jobs_pods_and_policy_fit_the_kubernetes_schema():
    job, policy = yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    templates = [job["spec"]["submitterPodTemplate"], *(each["template"] for each in groups)]
    for resource in (policy, *({"apiVersion": "v1", "kind": "Pod", **each} for each in templates)):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    assert all(
        {"name": "RAY_AUTH_MODE", "value": "token"} in each["spec"]["containers"][0]["env"] for each in templates
    )


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_shell_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", CLUSTER / "slurm.sh", ROOT / ".ci/run"], check=True)


def test_the_dockerfile_copies_what_exists():
    lines = [line.split() for line in (CLUSTER / "Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    assert {"sweeps", "trainables", "pyproject.toml"} <= (sources := {name for line in lines for name in line[1:-1]})
    assert all((ROOT / name).exists() for name in sources)
