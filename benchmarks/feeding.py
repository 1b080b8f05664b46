"""What one driver can feed: python -m benchmarks.feeding [--slots 64] [--groups 6]

Trials that sleep, on several local nodes under a head with no CPUs. The driver's side is the command's own processes.
"""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import psutil

from benchmarks.harness import ROOT, SWEEP, TASKS, Launch, offline
from benchmarks.workloads import as_file
from sweeps.record.state import Record
from sweeps.record.storage import Folder

NODES, EPOCHS = 4, 3
Sample = tuple[float, dict[str, tuple[float, float]]]


@contextlib.contextmanager
def cluster(cpus: int) -> Iterator[tuple[Launch, dict[str, str]]]:
    command = [sys.executable, ROOT / "cluster/local.py", "--nodes", NODES, "--cpus", cpus]
    with Launch(command, stderr=None, env={"RAY_enable_worker_prestart": "0"}) as nodes:
        line = next(each for each in nodes.stdout or () if each.startswith("export "))
        yield nodes, dict(each.split("=") for each in line.split()[1:])


def _usage(processes: list[psutil.Process]) -> tuple[float, float]:
    """CPU seconds so far, and resident MB."""
    seconds = memory = 0.0
    for each in processes:
        with contextlib.suppress(psutil.Error):
            seconds, memory = seconds + sum(each.cpu_times()[:2]), memory + each.memory_info().rss / 1e6
    return seconds, memory


def _head(nodes: Launch) -> list[psutil.Process]:
    """The GCS, and the head's raylet with all that it has started."""
    own = psutil.Process(nodes.pid).children()
    raylet = min((each for each in own if each.name() == "raylet"), key=psutil.Process.create_time)
    return [raylet, *raylet.children(recursive=True), *(each for each in own if each.name() == "gcs_server")]


def watched(sweep: dict[str, Any], nodes: Launch, joining: dict[str, str]) -> tuple[Record, list[Sample]]:
    samples = []
    with as_file(sweep) as file, open(file.parent / "log", "w+") as log:
        with Launch([*SWEEP, file, "--output", file.parent / "out"], env=joining, stdout=log, stderr=log) as launch:
            while launch.poll() is None:
                with contextlib.suppress(psutil.Error):
                    own = [driver := psutil.Process(launch.pid), *driver.children()]
                    samples.append((time.time(), {"driver": _usage(own), "head": _usage(_head(nodes))}))
                time.sleep(1)
        if launch.returncode:
            raise SystemExit((file.parent / "log").read_text()[-3000:])
        return Record.read(Folder(file.parent / "out")), samples


def measure(slots: int, workers: int, rounds: int, seconds: float, nodes: Launch, joining: dict[str, str]) -> dict:
    """From when the last slot has reported for the first time, to when the last trial is started."""
    task, training = ("sleeping_loop", {"epochs": EPOCHS}) if workers > 1 else ("sleeping", {})
    sweep = {"task": str(TASKS / f"{task}.py"), "parameters": {"index": list(range(slots * rounds)), "pause": seconds}}
    resources = {"workers": workers, "gpus_per_worker": 0, "max_concurrent": slots}
    record, samples = watched(sweep | {"training": training, "resources": resources}, nodes, joining)
    trials, launch = list(record.trials.values()), record.launches[0]
    epochs = [(trial.attempts[0].ended - each * seconds) for trial in trials for each in range(len(trial.epochs))]
    begin = max(trial.attempts[0].ended - (EPOCHS - 1) * seconds for trial in trials[:slots])
    end = max(trial.attempts[0].began for trial in trials)
    within = [each for each in samples if begin <= each[0] <= end]
    if len(within) < 10:
        raise SystemExit(f"the slots were all up only after {begin - launch.began:.0f} s. Raise --rounds.")
    (begin, first), (end, last) = within[0], within[-1]
    slept = sum(max(min(at, end) - max(at - seconds, begin), 0) for at in epochs)
    found = {"busy": slept / (slots * (end - begin)), "start": begin - launch.began}
    for side in first:
        found[f"{side} ms per report"] = 1000 * (last[side][0] - first[side][0]) / (slept / seconds)
        found[f"{side} % of a core"] = 100 * (last[side][0] - first[side][0]) / (end - begin)
        found[f"{side} MB"] = median(each[1][side][1] for each in within)
    print(f"{slots} at once of {workers} worker(s): " + ", ".join(f"{k} {v:.4g}" for k, v in found.items()), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--groups", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=7, help="trials for each slot")
    parser.add_argument("--seconds", type=float, default=5, help="of an epoch")
    given = parser.parse_args()
    with offline(), cluster(given.slots // NODES) as (nodes, joining):
        for name, most, workers in (("trial", given.slots, 1), ("group", given.groups, 2)):
            one = measure(1, workers, 3, given.seconds, nodes, joining)
            many = measure(most, workers, given.rounds if workers == 1 else 4, given.seconds, nodes, joining)
            more = [f"{key} {(many[key] - one[key]) / (most - 1):.3g}" for key in one if key.endswith(("MB", "core"))]
            print(f"each further {name} at once, on {os.cpu_count()} cores: {', '.join(more)}", flush=True)


if __name__ == "__main__":
    main()
