import json
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from benchmarks.harness import ROOT, SWEEP, Launch
from sweeps.errors import InputError
from sweeps.spec.checking import complete, read_draft
from trainables.task.loading import load_task

LOCAL_SWEEP = [sys.executable, "-m", "tests.run_locally"]
TASKS = Path(__file__).parent / "tasks"
BLOBS, BOWL = str(TASKS / "blobs.py"), str(TASKS / "bowl.py")
ONE_AT_A_TIME = {"max_concurrent": 1}
"""Side by side, the trial that reaches a rung second may pass it without a pause."""


def write(name, content):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(content) if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def read_sweep(source, overrides=()):
    """With the task imported here, which is quicker than in a template."""
    draft = read_draft(source, overrides)
    return complete(draft, draft.code.signatures or load_task(draft.code.name, draft.workdir).signatures)


def sweep_of(text, *overrides):
    """The task goes last, so that line numbers are those of `text`."""
    return read_sweep(write("sweep.yaml", f"{textwrap.dedent(text).strip()}\ntask: {BLOBS}\n"), overrides)


def refusal(text, *overrides):
    with pytest.raises(InputError) as caught:
        sweep_of(text, *overrides)
    return str(caught.value)


def finish(launch, status=0, seconds=300):
    with launch:
        output, errors = launch.communicate(timeout=seconds)
        assert launch.returncode == status, errors + output
        assert "/sweeps/" not in "".join(line for line in errors.splitlines() if line.lstrip().startswith("File "))
        assert not launch.survivors()
    return subprocess.CompletedProcess(launch.args, launch.returncode, output, errors)


def run(*arguments, status=0, **options):
    return finish(Launch([*LOCAL_SWEEP, *arguments], **options), status)


def run_on_ray(*arguments, status=0, **options):
    return finish(Launch([*SWEEP, *arguments], **options), status)


def report(*arguments, status=0):
    return finish(Launch([sys.executable, "-m", "sweeps.report", *arguments]), status)


def install_wheel():
    """Gives the folder that it is installed in."""
    for name in ("sweeps", "trainables"):
        shutil.copytree(ROOT / name, f"source/{name}")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "./source"], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--target", "site", *Path().glob("*.whl")], check=True)
    return str(Path("site").absolute())


def wait_until(condition, launch=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert launch is None or launch.poll() is None, "".join(filter(None, launch.communicate()))
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def events(folder, kind=None):
    lines = (
        line for path in sorted(Path(folder).glob("record/*.jsonl")) for line in path.read_bytes().split(b"\n")[:-1]
    )
    return [event for event in map(json.loads, lines) if kind in (None, event["event"])]


def started_in_last_launch(folder):
    everything = events(folder)
    last = max(index for index, event in enumerate(everything) if event["event"] == "launch")
    return [event["trial"] for event in everything[last:] if event["event"] == "start"]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
