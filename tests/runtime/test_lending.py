"""`--listen` and `sweeps join`, on three hosts in network namespaces."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import SWEEP
from sweeps import load_results
from sweeps.errors import InputError
from sweeps.lending.addresses import listening_address
from sweeps.lending.desk import Answer, Call, Desk, ask
from sweeps.lending.invitation import Invitation, check_token, versions
from sweeps.record.storage import Folder
from tests.helpers import BLOBS, events, finish, wait_until, write
from tests.runtime.hosts import HEAD, SECOND, THIRD, Hosts
from tests.trainables.support import curve, train

OUT, JOIN = Path("results/sweep"), [sys.executable, "-m", "sweeps", "join"]
TASK = """
    import os, pathlib, time
    from blobs import build_model, load_data
    import blobs

    def compute_loss(model, batch):
        # A trial waits in each epoch but its first while there is a file that holds its lender.
        who = os.environ["LENDER"]
        if model.training and model.steps >= 4:
            pathlib.Path("{0}", f"on-{{who}}").touch()
            while pathlib.Path("{0}", f"hold-{{who}}").exists():
                time.sleep(0.05)
        return blobs.compute_loss(model, batch)
"""
# On each port, with no token, this calls a method of each of Ray's services, and asks for a runtime environment.
KNOCK = """
    import contextlib, grpc, http.client, json, sys
    from ray.core.generated import core_worker_pb2, gcs_service_pb2, node_manager_pb2

    modules = gcs_service_pb2, node_manager_pb2, core_worker_pb2
    services = [each for module in modules for each in module.DESCRIPTOR.services_by_name.values()]
    methods = [f"/{each.full_name}/{each.methods[0].name}" for each in services] + ["/ray.rpc.ObjectManagerService/Pull"]
    for host, port, name in json.loads(sys.argv[1]):
        channel, answers = grpc.insecure_channel(f"{host}:{port}"), set()
        for method in methods:
            try:
                channel.unary_unary(method)(b"", timeout=1)
                answers.add(f"served {method}")
            except grpc.RpcError as error:
                answers.add(error.code().name)
                if error.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                    break
        with contextlib.suppress(OSError, http.client.HTTPException):
            (client := http.client.HTTPConnection(host, port, timeout=1)).request("POST", "/get_or_create_runtime_env")
            answers.add(f"HTTP {client.getresponse().status}")
        print(json.dumps([name, sorted(answers)]))
"""


@pytest.fixture
def hosts():
    if os.geteuid() or not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("network namespaces need root and iproute2")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, Hosts(Path(scratch)) as hosts:
        hosts.connect()
        hosts.env = {name: value for name, value in hosts.env.items() if name.startswith("RAY_health")}
        hosts.env["GLOO_SOCKET_IFNAME"] = ""
        yield hosts


def lend(hosts, host, name, *flags, folder=OUT):
    return hosts.enter_context(hosts.launch(host, "env", f"LENDER={name}", *JOIN, folder, "--cpus=1", *flags))


def drive(hosts, *flags):
    return hosts.enter_context(hosts.launch(HEAD, *SWEEP, "sweep.yaml", "--listen", "--head-only", *flags))


def write_sweep(rates, **keys):
    write("blobs.py", Path(BLOBS).read_text()), write("task.py", TASK.format(os.getcwd()))
    training = {"epochs": 4, "batch_size": 32}
    write("sweep.yaml", {"task": "task.py", "parameters": {"learning_rate": rates}, "training": training} | keys)


def check_curves(count):
    results = load_results(OUT)
    assert results.trials.status.tolist() == ["completed"] * count
    expected = {}
    for trial in results.trials.itertuples():
        expected[trial.learning_rate] = curve(train(epochs=4, batch_size=32, learning_rate=trial.learning_rate))
        found = results.epochs.val_loss[results.epochs.trial_id == trial.trial_id].tolist()
        assert found == pytest.approx(expected[trial.learning_rate], abs=1e-5)
    assert results.best.learning_rate == min(expected, key=lambda rate: min(expected[rate]))
    return results


@pytest.mark.slow
def test_lenders_come_late_are_drained_and_killed_and_outlive_the_driver(hosts):
    write_sweep([0.01, 0.02, 0.03], retries=1)
    holds = {name: write(f"hold-{name}", "") for name in ("early", "killed", "late")}
    early, driver = lend(hosts, SECOND, "early"), drive(hosts)
    wait_until(Path("on-early").exists, driver)
    killed = lend(hosts, THIRD, "killed")
    wait_until(Path("on-killed").exists, driver)
    early.send_signal(signal.SIGTERM)
    wait_until(lambda: "draining" in str(events(OUT, "lenders")), driver)
    holds["early"].unlink()
    assert finish(early).stdout.endswith("Drained.\n") and not early.survivors()
    killed.kill()
    assert not killed.survivors()
    late = lend(hosts, SECOND, "late")
    wait_until(Path("on-late").exists, driver)
    token = json.loads((OUT / ".locks/invitation").read_text())["token"]
    assert (OUT / ".locks/invitation").stat().st_mode & 0o777 == 0o600
    assert not any(token in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    driver.kill()
    assert "its node is being drained" in driver.stderr.read() and not driver.survivors()
    holds["late"].unlink()
    said = finish(again := drive(hosts)).stderr
    assert "Lending: " in said and finish(late).stdout.endswith("The sweep is over.\n")
    assert not (late.survivors() or again.survivors())
    assert set(check_curves(3).workers.node) <= {SECOND, THIRD}
    assert not [path for path in OUT.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert finish(lend(hosts, THIRD, "after")).stdout == "The sweep is over.\n"


@pytest.mark.slow
def test_a_trial_spans_two_lenders_and_no_port_serves_a_stranger(hosts):
    write_sweep([0.01], resources={"workers": 2})
    hold, driver = write("hold-a", ""), drive(hosts)
    lenders = [lend(hosts, SECOND, "a"), lend(hosts, HEAD, "b")]
    wait_until(Path("on-a").exists, driver, 180)
    ports = [
        (host, each, " ".join(process.cmdline()).strip()[:120])
        for host, launch in zip((HEAD, SECOND, HEAD), (driver, *lenders), strict=True)
        for process in launch.processes()
        for each in listening(process)
    ]
    answers = finish(hosts.launch(THIRD, sys.executable, write("knock.py", KNOCK), json.dumps(ports))).stdout
    print(answers)
    answers = list(map(json.loads, answers.splitlines()))
    refusals = {"UNAUTHENTICATED", "UNIMPLEMENTED", "UNAVAILABLE", "DEADLINE_EXCEEDED", "HTTP 401", "HTTP 403"}
    assert not [(name, codes) for name, codes in answers if set(codes) - refusals]
    assert all("UNAUTHENTICATED" in codes for name, codes in answers if "raylet" in name or "gcs_server" in name)
    hold.unlink()
    finish(driver)
    assert set(check_curves(1).workers.node) == {HEAD, SECOND}


def listening(process):
    """psutil would look in the test's own network namespace."""
    sockets = {os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir() if each.exists()}
    tables = (Path(f"/proc/{process.pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    own = (row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return [int(port, 16) for address, port in own if not address.endswith("7F")]


@pytest.mark.slow
def test_a_copied_folder_a_blocked_address_and_idleness_end_a_lender(hosts):
    write_sweep([0.01], resources={"cpus_per_worker": 2})
    driver = drive(hosts)
    wait_until((OUT / ".locks/invitation").exists, driver)
    shutil.copytree(OUT, "copy", ignore=shutil.ignore_patterns("*.partial"))
    finish(hosts.launch(THIRD, "ip", "link", "set", "wire", "down"))
    copied, blocked = lend(hosts, SECOND, "a", folder="copy"), lend(hosts, THIRD, "b")
    small, leaving = lend(hosts, SECOND, "c", "--idle=0.3"), lend(hosts, SECOND, "d")
    assert "only a copy" in finish(copied, 2).stderr and "cannot be reached" in finish(blocked, 2).stderr
    assert "nothing to do" in finish(small).stdout and "too small for a trial" in str(events(OUT, "lenders"))
    leaving.terminate()
    assert finish(leaving, seconds=60).stdout.endswith("Drained.\n")


def test_the_desk_refuses_another_token_and_another_version():
    write("out/.locks/mark", "")
    desk = Desk("127.0.0.1", "secret", folder := Folder("out"), lambda call: Answer(address=call.name))
    try:
        invitation, own = Invitation.read(folder), versions()
        assert ask(invitation, Call("secret", "a", own, None))[0] == Answer(address="a")
        assert "another token" in ask(invitation, Call("other", "a", own, None))[0].refusal
        for name in ("Python", "Ray", "ray-sweeps"):
            assert f"has {name} 0.1," in ask(invitation, Call("secret", "a", own | {name: "0.1"}, None))[0].refusal
    finally:
        desk.close()
    assert Invitation.read(folder) is None


def test_an_object_store_never_gets_the_token(monkeypatch):
    folder = Folder("out")
    folder.remote = True
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with pytest.raises(InputError, match="Set RAY_AUTH_TOKEN"):
        check_token(folder)
    Invitation("10.0.0.1", 1, "secret").write(folder)
    assert "secret" not in Path("out/.locks/invitation").read_text()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "secret")
    assert Invitation.read(folder) == Invitation("10.0.0.1", 1, "secret")


def test_only_an_address_of_this_machine_is_listened_on():
    assert listening_address("127.0.0.1") == "127.0.0.1"
    with pytest.raises(InputError, match="not an address of this machine"):
        listening_address("192.0.2.77")
